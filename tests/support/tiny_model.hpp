// A small model with seeded random weights, as a Hugging Face folder. Its tokenizer has one token
// for each byte (ids 3 to 258) after <|endoftext|>, <|im_start|> and <|im_end|>, which is EOS.
// The template is ChatML. The default sizes fill neither tiles nor groups.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "drywood/model.hpp"

namespace drywood::test {

struct TinyConfig {
  std::string family = "llama";  ///< The `model_type`.
  std::size_t layers = 2;
  std::size_t hidden = 72;
  std::size_t ffn = 104;
  std::size_t heads = 4;
  std::size_t kv_heads = 2;
  std::size_t head_size = 32;
  std::size_t vocabulary = 259;  ///< At least 259.
  std::size_t context = 2048;
  bool tied = false;
  bool bias = false;          ///< `attention_bias` and `mlp_bias`.
  std::string dtype = "F32";  ///< Or F16 or BF16. Every weight is exact in all three.
  std::size_t shards = 1;
  std::string extra{};  ///< More members for config.json, each followed by a comma.
  std::uint64_t seed = 1;
  bool bell = false;  ///< Matrices have bell-shaped values, as real ones do, instead of even ones.
  std::string chat_template{};  ///< In place of ChatML.
  std::string wrapper{};        ///< The `model_type` of a multimodal model around this one.
};

/// The names of the models in tiny_variants.cpp, which cover every family.
std::vector<std::string> tiny_variant_names();

/// "plain" is the default. "mistral" has a window of 40 on every layer, and "gemma3" on two of
/// three.
TinyConfig tiny_variant(std::string_view name);

/// Creates `folder` if it is missing.
void write_tiny_model(const std::filesystem::path& folder, const TinyConfig& config = {});

/// The same model, quantized and held in memory.
Model tiny_model(const TinyConfig& config = {}, int bits = 4,
                 std::optional<std::size_t> context = {});

/// A quantized model whose three layers differ in their heads, head size, window and FFN width.
Model tiny_mixed_model();

}  // namespace drywood::test
