// The tensors of a model, and the one list of their names and shapes.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "drywood/backend.hpp"
#include "model/model_config.hpp"

namespace drywood {

/// A few weights that stay f32, because they decide much and would save little: [outputs][inputs].
struct DenseWeights {
  std::span<const float> values;
  const float* bias = nullptr;
};

struct ExpertWeights {
  Matrix gate;
  Matrix up;
  Matrix down;
};

/// A tensor that the layer's spec does not call for is empty.
struct LayerWeights {
  Norm attention_norm;  ///< Before any mixer.
  Matrix query;
  Matrix key;
  Matrix value;
  Matrix mixer_in;    ///< Gives the queries, keys and values of a recurrence.
  Matrix mixer_gate;  ///< Gates the input of `output`.
  Norm query_norm;
  Norm key_norm;  ///< In a gated delta rule it brings queries and keys to the length 1.
  Norm value_norm;
  std::span<const float> sinks;
  DenseWeights convolution;  ///< [taps][channels]
  // A head's step is softplus(step x + step_bias), and its decay is exp(decay_rate * step). Its
  // strength is that step in Mamba, and sigmoid(strength x) in the delta rule.
  DenseWeights step;
  std::span<const float> step_bias;
  std::span<const float> decay_rate;
  DenseWeights strength;
  std::span<const float> skip;
  Norm mixer_norm;  ///< Normalizes the output of a recurrence.
  Matrix output;
  Norm post_attention_norm;  ///< Normalizes the output of the mixer.

  Norm ffn_norm;
  Matrix gate;
  Matrix up;
  Matrix down;
  DenseWeights shared_gate;
  DenseWeights router;
  std::span<const float> selection_bias;
  std::vector<ExpertWeights> experts;
  // These five are those of `ExpertsSpec::own_norms`.
  std::span<const float> expert_scales;
  Norm router_norm;
  Norm experts_norm;
  Norm post_experts_norm;
  Norm post_shared_norm;
  Norm post_ffn_norm;

  Matrix input_projection;  ///< Reads the token's first embedding, not the state.
  Norm input_norm;
  Matrix input_gate;
  Matrix input_out;
  Norm post_input_norm;
  std::span<const float> output_scale;
};

enum class Sublayer { mixer, ffn, layer_input };
inline constexpr std::array sublayers{Sublayer::mixer, Sublayer::ffn, Sublayer::layer_input};

/// A sublayer has input matrices, which all read the same form of the state, and one output matrix.
struct MatrixRole {
  std::string_view name;
  Matrix LayerWeights::*member;
  Sublayer sublayer;
};

inline constexpr std::array input_roles{
    MatrixRole{"query", &LayerWeights::query, Sublayer::mixer},
    MatrixRole{"key", &LayerWeights::key, Sublayer::mixer},
    MatrixRole{"value", &LayerWeights::value, Sublayer::mixer},
    MatrixRole{"mixer_in", &LayerWeights::mixer_in, Sublayer::mixer},
    MatrixRole{"mixer_gate", &LayerWeights::mixer_gate, Sublayer::mixer},
    MatrixRole{"gate", &LayerWeights::gate, Sublayer::ffn},
    MatrixRole{"up", &LayerWeights::up, Sublayer::ffn},
    MatrixRole{"input_gate", &LayerWeights::input_gate, Sublayer::layer_input}};

constexpr MatrixRole output_role(Sublayer sublayer) noexcept {
  if (sublayer == Sublayer::mixer) return {"output", &LayerWeights::output, sublayer};
  if (sublayer == Sublayer::ffn) return {"down", &LayerWeights::down, sublayer};
  return {"input_out", &LayerWeights::input_out, sublayer};
}

/// The sublayer whose input matrix has this role, if it is one.
std::optional<Sublayer> sublayer_fed_by(std::string_view role) noexcept;
/// Whether a recurrent layer's tensor with this role lies between its mixer's norms.
bool belongs_to_mixer(std::string_view role) noexcept;

/// The per-layer embeddings are larger than the rest of their model. They are cut into tables of
/// this many tokens, each with its own checksum, so that only those in use are ever read.
constexpr std::size_t layer_embedding_rows = 256;

struct Weights {
  Matrix embedding;
  Matrix positions;
  std::span<const float> token_types;  ///< [types][hidden]
  std::vector<Matrix> layer_embeddings;
  std::vector<LayerWeights> layers;
  Norm final_norm;
  Matrix head;
  std::vector<DenseWeights> stages;  ///< One for each of `PoolingSpec::stages`.
  std::vector<std::shared_ptr<const std::vector<float>>> constants;  ///< Gains that no file holds.
};

struct TensorId {
  std::optional<std::size_t> layer;
  std::string_view role;  ///< The name of a member of `Weights`, `LayerWeights` or `ExpertWeights`.
  bool bias = false;
  /// Which expert, per-layer embedding or pooling stage it belongs to. A forward pass reads
  /// such a matrix only if a token needs it.
  std::optional<std::size_t> part{};

  /// Its name in a `.dw` file, such as "layers.3.query.bias" or "layers.3.up.17".
  std::string name() const;
  bool operator==(const TensorId&) const = default;
};

/// Supplies tensors of exactly the shape asked for, or throws. They must outlive the `Weights`.
class WeightSource {
 public:
  virtual ~WeightSource() = default;
  virtual Matrix matrix(const TensorId& id, std::size_t rows, std::size_t columns) = 0;
  /// A tensor that stays f32, row after row. A plain vector has one column.
  virtual std::span<const float> vector(const TensorId& id, std::size_t rows,
                                        std::size_t columns) = 0;
};

/// Asks for each tensor once, in the order in which a forward pass reads them.
Weights load_weights(const ModelConfig& config, WeightSource& source);

}  // namespace drywood
