// Text to token ids and back.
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

#include "drywood/result.hpp"

namespace drywood {

namespace detail {
struct TokenizerImpl;
struct TextDecoderImpl;
}  // namespace detail

using Token = std::int32_t;

struct EncodeOptions {
  /// Add the tokens that the model expects around a text, such as BOS.
  bool add_special = false;
  /// Read the spelling of a control token, such as "<|im_end|>", as that token.
  /// Leave it off for text that a user wrote.
  bool parse_special = false;
};

struct DecodeOptions {
  bool keep_special = false;  ///< Spell control tokens out instead of dropping them.
  bool continuation = false;  ///< The tokens follow earlier text, so a leading space is kept.
};

/// Immutable, cheap to copy, and safe to share between threads.
class Tokenizer {
 public:
  /// Reads the tokenizer of a Hugging Face folder or a GGUF file, which need no weights.
  /// `Model::tokenizer` gives the one of an open model.
  static Result<Tokenizer> open(const std::filesystem::path& path);

  /// The tokenizer's tables, as a `.dw` file stores them. They are valid while any copy of it
  /// lives.
  std::span<const std::byte> tables() const noexcept;
  /// Makes a tokenizer from a copy of those, as a client of a remote model may need to.
  static Result<Tokenizer> from_tables(std::span<const std::byte> tables);

  /// Bytes that are not valid UTF-8 are encoded as bytes.
  Result<std::vector<Token>> encode(std::string_view text, const EncodeOptions& options = {}) const;

  /// The result is valid UTF-8: other bytes become U+FFFD. Ids without a token are skipped.
  Result<std::string> decode(std::span<const Token> tokens,
                             const DecodeOptions& options = {}) const;

  /// One more than the highest id. A model may have more logits than this, or fewer.
  std::size_t size() const noexcept;

  /// The id of the token that the vocabulary spells exactly so, such as "<|im_end|>".
  std::optional<Token> find(std::string_view spelling) const noexcept;

  /// The bytes that a token stands for in the middle of a text, which may be part of a character.
  /// For a control token, its spelling. Empty for an id without a token.
  Result<std::string> token_bytes(Token token) const;

 private:
  friend detail::Access;
  explicit Tokenizer(std::shared_ptr<const detail::TokenizerImpl> impl) noexcept;
  std::shared_ptr<const detail::TokenizerImpl> impl_;
};

/// Decodes tokens as they arrive. Every piece is valid UTF-8, and the pieces add up to what
/// `Tokenizer::decode` gives. For one thread at a time.
class TextDecoder {
 public:
  static Result<TextDecoder> create(const Tokenizer& tokenizer, const DecodeOptions& options = {});

  TextDecoder(TextDecoder&&) noexcept;
  TextDecoder& operator=(TextDecoder&&) noexcept;
  ~TextDecoder();

  /// The text that `token` completes, which may be none. Valid until the next call.
  Result<std::string_view> push(Token token);

  /// Ends the text and gives what was held back. Valid until the next call.
  Result<std::string_view> finish();

 private:
  friend detail::Access;
  explicit TextDecoder(std::unique_ptr<detail::TextDecoderImpl> impl) noexcept;
  std::unique_ptr<detail::TextDecoderImpl> impl_;
};

}  // namespace drywood
