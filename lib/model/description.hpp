// What the decoder loop needs to know of a model. A family fills it from a config, and a `.dw`
// file stores it, so a file opens without the code of its family.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "format/json.hpp"

namespace drywood {

constexpr std::size_t max_layers = 1024;
constexpr std::size_t max_heads = 1024;
constexpr std::size_t max_hidden = std::size_t{1} << 16;
constexpr std::size_t max_ffn = std::size_t{1} << 20;
constexpr std::size_t max_vocabulary = std::size_t{1} << 22;
constexpr std::size_t max_context = std::size_t{1} << 24;

struct Description {
  std::string family;
  std::size_t layers = 0;
  std::size_t hidden = 0;
  std::size_t ffn = 0;
  std::size_t heads = 0;
  std::size_t kv_heads = 0;
  std::size_t head_size = 0;
  std::size_t vocabulary = 0;
  std::size_t context = 0;
  float norm_epsilon = 0;
  std::vector<float> rope_frequencies;  ///< Radians a position, for each turned pair of channels.
  /// For each layer, how many positions a query sees, its own included. 0 is no limit.
  std::vector<std::size_t> windows;
  bool tied_head = false;
  bool attention_bias = false;
  bool ffn_bias = false;
};

/// Throws if the fields, each within its limit, do not fit together or suit the kernels.
void check_description(const Description& description, std::string_view name);

Json description_to_json(const Description& description);
Description description_from_json(const JsonField& field);

/// A finite float above zero.
float positive_float(const JsonField& field);

}  // namespace drywood
