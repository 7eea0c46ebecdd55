// The architecture of a model, as a list of layer specs. A family fills it from a Hugging Face
// config, and a `.dw` manifest stores it, so a file opens without the code of its family.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "drywood/backend.hpp"
#include "format/json.hpp"
#include "model/pooling_spec.hpp"

namespace drywood {

constexpr std::size_t max_layers = 1024;
constexpr std::size_t max_heads = 1024;
constexpr std::size_t max_hidden = std::size_t{1} << 16;
constexpr std::size_t max_ffn = std::size_t{1} << 20;
constexpr std::size_t max_experts = 1024;
constexpr std::size_t max_token_types = 256;
constexpr std::size_t max_vocabulary = std::size_t{1} << 22;
constexpr std::size_t max_context = std::size_t{1} << 24;

/// Rotary position embedding. One without frequencies rotates nothing (NoPE).
struct Rope {
  std::vector<float> frequencies;  ///< Radians per position, for each rotated pair of channels.
  float scale = 1;                 ///< Multiplies the cosines and sines.
  /// LongRoPE: a model opened with more than `short_context` tokens uses these frequencies instead.
  std::vector<float> long_frequencies;
  std::size_t short_context = 0;
};

/// Grouped-query attention.
struct AttentionSpec {
  std::size_t heads = 0;
  std::size_t kv_heads = 0;
  std::size_t head_size = 0;
  std::size_t window = 0;  ///< The positions that a query sees, its own included. 0 is no limit.
  std::size_t rope = 0;    ///< An index into `ModelConfig::ropes`.
  float scale = 0;         ///< Multiplies the scores.
  bool qkv_bias = false;
  bool output_bias = false;
  bool head_norms = false;      ///< Each query and key is normalized before RoPE.
  bool value_norm = false;      ///< Each value is normalized, without gains.
  bool keys_as_values = false;  ///< What `value_norm` reads is the keys' projection.
  bool output_gate = false;     ///< The heads' output is multiplied by sigmoid(mixer_gate x).
  bool sinks = false;
  /// If not 0, it has no keys and values of its own, and reads those of this many layers earlier.
  std::size_t shared_kv = 0;
  /// If not 0, queries are multiplied by 1 + query_growth * ln(1 + floor(position / query_period)).
  float query_growth = 0;
  std::size_t query_period = 0;
  bool bidirectional = false;  ///< A query sees as far ahead as it may see back.

  std::size_t query_width() const noexcept { return heads * head_size; }
  std::size_t kv_width() const noexcept { return kv_heads * head_size; }
};

enum class Mixer {
  attention,
  convolution,  ///< LFM2's: query * convolve(key * value).
  gated_delta,  ///< Gated DeltaNet (Yang et al., 2024).
  mamba2
};

/// A mixer other than attention. In Mamba's terms the keys are B, the queries C and the values x.
struct RecurrentSpec {
  std::size_t taps = 0;
  std::size_t key_heads = 0;
  std::size_t key_size = 0;
  std::size_t value_heads = 0;
  std::size_t value_size = 0;
  bool tiled_heads = false;  ///< As in `RecurrenceOp`.
  bool bias = false;         ///< Of the projections.
  bool convolution_bias = false;

  std::size_t key_width() const noexcept { return key_heads * key_size; }
  std::size_t value_width() const noexcept { return value_heads * value_size; }
  /// What passes through the convolution.
  std::size_t channels() const noexcept { return 2 * key_width() + value_width(); }
};

/// A dense feed-forward network: down(activation(gate x) * up x), or down(activation(up x)). Beside
/// experts it is the shared expert, and its width may be 0.
struct FfnSpec {
  std::size_t width = 0;
  Activation activation = Activation::silu;
  bool gated = true;
  bool bias = false;
};

/// A mixture of experts, which have the activation and the biases of the `FfnSpec`.
struct ExpertsSpec {
  std::size_t count = 0;
  std::size_t used = 0;  ///< By each token.
  std::size_t width = 0;
  bool sigmoid = false;         ///< It turns the router's logits into weights, in place of softmax.
  bool unnormalized = false;    ///< The weights of the chosen experts are not divided by their sum.
  float scale = 1;              ///< Multiplies the weights.
  bool router_bias = false;     ///< It is added to the logits.
  bool selection_bias = false;  ///< It counts for the choice of experts, but not for their weights.
  bool shared_gate = false;     ///< The shared expert's output is multiplied by a sigmoid.
  /// Gemma 4's form: the router, the experts and the shared expert each have norms of their own,
  /// and each expert's weight has a learned factor.
  bool own_norms = false;
};

/// A last sublayer, which adds a second embedding of the token, gated by the state.
struct LayerInputSpec {
  std::size_t width = 0;   ///< 0 if the layer has none.
  std::size_t offset = 0;  ///< Where its part starts in a row of the per-layer embeddings.
};

/// How a sublayer's output y joins the residual stream: state += scale * post_norm(y).
struct ResidualSpec {
  bool post_norm = false;
  float scale = 1;
  /// BERT's rule: the norm before a sublayer replaces the state, and not only the sublayer's input.
  bool normalizes_stream = false;

  /// Whether y is added as it is, which a backend can do while it computes y.
  bool is_plain() const noexcept { return !post_norm && scale == 1; }
};

/// A layer is two sublayers: a mixer, which mixes positions, and then a feed-forward network.
struct LayerSpec {
  AttentionSpec attention{};
  FfnSpec ffn{};
  ResidualSpec residual{};
  Mixer mixer = Mixer::attention;  ///< `attention` or `recurrent` describes it.
  RecurrentSpec recurrent{};
  ExpertsSpec experts{};
  LayerInputSpec input{};
  bool output_scale = false;  ///< It ends by multiplying the state by a learned number.

  bool is_recurrent() const noexcept { return mixer != Mixer::attention; }
  bool has_own_kv() const noexcept { return !is_recurrent() && attention.shared_kv == 0; }
};

struct ModelConfig {
  std::string family;
  std::size_t hidden = 0;
  std::size_t vocabulary = 0;
  std::size_t context = 0;
  std::vector<LayerSpec> layers;
  std::array<Rope, 2> ropes;  ///< Only the first can be a LongRoPE.
  float norm_epsilon = 0;
  bool layer_norm = false;  ///< Every norm is LayerNorm with a bias, in place of RMSNorm.
  float embedding_scale = 1;
  bool learned_positions = false;         ///< A position embedding is added to each token's.
  std::size_t layer_embedding_width = 0;  ///< Of the table that holds every layer's input.
  bool tied_head = false;
  float logit_scale = 1;
  float logit_cap = 0;            ///< If not 0, a scaled logit x becomes cap * tanh(x / cap).
  KvType kv_type = KvType::int8;  ///< The default once the model is quantized.
  /// The embeddings and the head get 8 bits by default. Only quantizing needs it; it is not stored.
  bool sensitive_embeddings = false;
  std::size_t token_types = 0;  ///< Rows of an embedding that tells the texts of a pair apart.
  std::optional<PoolingSpec> pooling;  ///< Set for an embedding model or a cross-encoder.

  /// Whether it is a language model. Any other has no head of its own.
  bool generates() const noexcept { return !pooling && !layers[0].attention.bidirectional; }
};

/// The share of a layer's experts that one token uses, or 0 for a model without experts.
double expert_share(const ModelConfig& config) noexcept;

/// Throws if the fields, each within its limit, do not fit together or do not suit the kernels.
void check_config(const ModelConfig& config, std::string_view name);

/// The `decoder` object of a manifest, which docs/formats.md describes.
Json config_to_json(const ModelConfig& config);
ModelConfig config_from_json(const JsonField& field);

/// Throws if `field` has a key that `known` lacks. Such a key comes from a later release and
/// changes the model, so ignoring it would give wrong results.
void refuse_unknown_keys(const JsonField& field, const Json& known);

inline Json size_to_json(std::size_t value) { return static_cast<std::int64_t>(value); }

template <class Items, class Convert>
Json array_to_json(const Items& items, const Convert& convert) {
  Json::Array array;
  array.reserve(items.size());
  for (const auto& item : items) array.emplace_back(convert(item));
  return array;
}

/// Reads a finite float above zero.
float positive_float(const JsonField& field);

// These two return `fallback` for a field that is absent or null.
float positive_or(const JsonField& field, float fallback);
std::size_t size_or(const JsonField& field, std::size_t limit, std::size_t fallback);

/// The place of a string among `names`. Throws if it is none of them.
std::size_t name_index(const JsonField& field, std::span<const std::string_view> names);

/// `names` are in the order of the enum. A field that is absent leaves `value` as it is.
template <class Enum>
void read_name(const JsonField& field, std::span<const std::string_view> names, Enum& value) {
  if (field) value = static_cast<Enum>(name_index(field, names));
}

/// The elements of an array that must have `count` of them.
std::vector<JsonField> counted_items(const JsonField& field, std::size_t count);

}  // namespace drywood
