// What the decoder loop needs to know of a model. A family fills it from a config, and a `.dw`
// file stores it, so a file opens without the code of its family.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "drywood/model.hpp"
#include "format/json.hpp"

namespace drywood {

constexpr std::size_t max_layers = 1024;
constexpr std::size_t max_heads = 1024;
constexpr std::size_t max_hidden = std::size_t{1} << 16;
constexpr std::size_t max_ffn = std::size_t{1} << 20;
constexpr std::size_t max_vocabulary = std::size_t{1} << 22;
constexpr std::size_t max_context = std::size_t{1} << 24;

/// Rotary position embedding. With no frequencies, it turns nothing.
struct Rope {
  std::vector<float> frequencies;  ///< Radians a position, for each turned pair of channels.
  float scale = 1;                 ///< Multiplies the cosines and sines.
  /// LongRoPE: a model opened with more than `short_context` tokens uses these frequencies instead.
  std::vector<float> long_frequencies;
  std::size_t short_context = 0;
};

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
  float attention_scale = 0;
  float embedding_scale = 1;
  float logit_cap = 0;                   ///< If not 0, a logit x becomes cap * tanh(x / cap).
  std::array<Rope, 2> ropes;             ///< Only the first can be a LongRoPE.
  std::vector<std::size_t> layer_ropes;  ///< For each layer, its index in `ropes`.
  /// For each layer, how many positions a query sees, its own included. 0 is no limit.
  std::vector<std::size_t> windows;
  bool tied_head = false;
  bool qkv_bias = false;
  bool output_bias = false;
  bool ffn_bias = false;
  bool layer_norm = false;  ///< LayerNorm with a bias, in place of RMS normalization.
  bool head_norms = false;  ///< Each query and key is normed before RoPE.
  bool post_norms = false;  ///< What attention and the FFN add to the state is normed first.
  bool gelu = false;        ///< In place of SiLU.
  bool ungated_ffn = false;
  bool learned_positions = false;  ///< A row of a table is added to each embedding.
  bool scale_by_layer = false;     ///< `attention_scale` is divided by the layer's index plus 1.
  KvType kv_type = KvType::int8;   ///< The default once the model is quantized.
  /// The embeddings and the head get 8 bits by default. Only quantizing needs it; it is not stored.
  bool delicate_embeddings = false;
};

/// `known` is what we would write in its place. Another key changes the model in a way that we do
/// not know.
void refuse_unknown_keys(const JsonField& field, const Json& known);

/// Throws if the fields, each within its limit, do not fit together or suit the kernels.
void check_description(const Description& description, std::string_view name);

Json description_to_json(const Description& description);
Description description_from_json(const JsonField& field);

/// A finite float above zero.
float positive_float(const JsonField& field);

// These two give `fallback` for a field that is absent or null.
float positive_or(const JsonField& field, float fallback);
std::size_t size_or(const JsonField& field, std::size_t limit, std::size_t fallback);

/// The elements of an array that must have `count` of them.
std::vector<JsonField> counted_items(const JsonField& field, std::size_t count);

}  // namespace drywood
