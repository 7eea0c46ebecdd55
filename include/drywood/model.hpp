// A language model: its weights, tokenizer and chat template.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "drywood/chat_template.hpp"
#include "drywood/result.hpp"
#include "drywood/sampler.hpp"
#include "drywood/tokenizer.hpp"

namespace drywood {

namespace detail {
struct ModelImpl;
}

/// How keys and values are stored. `f32` is for float models. A quantized model can use it only to
/// measure what the others lose, in a `Runner` on the reference backend, and is then not bit-exact.
enum class KvType { int8, f16, f32 };

struct ModelInfo {
  std::string family{};  ///< Such as "llama".
  std::size_t layers = 0;
  std::size_t hidden = 0;
  std::size_t ffn = 0;
  std::size_t heads = 0;
  std::size_t kv_heads = 0;
  std::size_t head_size = 0;
  std::size_t vocabulary = 0;   ///< Logits in a row.
  std::size_t context = 0;      ///< The most tokens in a sequence. See `ModelOptions::context`.
  std::size_t max_context = 0;  ///< The most that `ModelOptions::context` may ask for.
  std::uint64_t parameters = 0;
  std::uint64_t weight_bytes = 0;
  bool quantized = false;         ///< False for a folder or GGUF file, which runs in float.
  KvType kv_type = KvType::int8;  ///< What a cache uses unless told otherwise.
  /// 32 hex digits that differ for files that differ. Empty for a float model.
  std::string fingerprint{};
  std::vector<Token> stop_tokens{};
  SamplingOptions sampling{};  ///< The publisher's defaults.
  /// A sentence for each setting in the publisher's files that is not followed. An engine logs
  /// them.
  std::vector<std::string> ignored_settings{};
  std::size_t experts = 0;       ///< In a layer that has any.
  std::size_t experts_used = 0;  ///< By one token.
  std::size_t recurrent_layers = 0;
  /// Without the experts that a token does not choose, and without per-layer embeddings.
  std::uint64_t active_parameters = 0;
};

struct ModelOptions {
  /// Map the file, so that only the parts in use take memory and processes share them. A mapped
  /// file must not shrink or vanish with its drive; where it might, turn this off to read a copy.
  bool map = true;
  /// The most tokens in a sequence; by default, all that the model was made for. A LongRoPE model
  /// has by default its original, short context, and asking for more changes all its logits.
  std::optional<std::size_t> context{};
  /// The Jinja source of a chat template to use in place of the model's own.
  std::string chat_template{};
};

/// Immutable, cheap to copy, and safe to share between threads. Whatever is made from a model
/// keeps it alive.
class Model {
 public:
  /// Opens a `.dw` file, or a Hugging Face folder as a float model. A float model is slow and not
  /// bit-exact: it is the input of `Quantizer` and the yardstick for its loss. A GGUF file opens
  /// as one too, decoded into 4 bytes of memory a weight; `Quantizer` makes a `.dw` file of it.
  static Result<Model> open(const std::filesystem::path& path, const ModelOptions& options = {});

  /// Opens the bytes of a `.dw` file. They must stay unchanged while the model lives; it holds on
  /// to `owner` until then. Bytes on a 64-byte boundary are used in place, others are copied.
  static Result<Model> from_bytes(std::span<const std::byte> bytes,
                                  std::shared_ptr<const void> owner = {},
                                  const ModelOptions& options = {});

  const ModelInfo& info() const noexcept;
  const Tokenizer& tokenizer() const noexcept;

  /// Fails if the model has no template, or one that does not parse.
  Result<ChatTemplate> chat_template() const;
  /// Its Jinja text, or nothing.
  std::string_view chat_template_source() const noexcept;
  /// The spelling of the token that templates know by a name such as "eos_token", or nothing.
  std::string_view special_token(std::string_view name) const noexcept;

  /// Reads every byte of a `.dw` file and compares it with its checksum. Opening checks only the
  /// header and the small tensors, and the first forward pass checks the rest. A float model has no
  /// checksums, so this fails for one.
  Status verify() const;

 private:
  friend detail::Access;
  explicit Model(std::shared_ptr<const detail::ModelImpl> impl) noexcept;
  std::shared_ptr<const detail::ModelImpl> impl_;
};

}  // namespace drywood
