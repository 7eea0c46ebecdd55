// The tensors of a model, and the one list of their names and shapes.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "drywood/backend.hpp"
#include "model/model_config.hpp"

namespace drywood {

/// A tensor that the layer's spec does not call for is empty.
struct LayerWeights {
  Norm attention_norm;
  Matrix query;
  Matrix key;
  Matrix value;
  Norm query_norm;
  Norm key_norm;
  Matrix output;
  Norm post_attention_norm;  ///< Normalizes the output of attention.
  Norm ffn_norm;
  Matrix gate;
  Matrix up;
  Matrix down;
  Norm post_ffn_norm;
};

enum class Sublayer { mixer, ffn };
inline constexpr std::array sublayers{Sublayer::mixer, Sublayer::ffn};

/// A sublayer has input matrices, which all read the normalized state, and one output matrix.
struct MatrixRole {
  std::string_view name;
  Matrix LayerWeights::*member;
  Sublayer sublayer;
};

inline constexpr std::array input_roles{MatrixRole{"query", &LayerWeights::query, Sublayer::mixer},
                                        MatrixRole{"key", &LayerWeights::key, Sublayer::mixer},
                                        MatrixRole{"value", &LayerWeights::value, Sublayer::mixer},
                                        MatrixRole{"gate", &LayerWeights::gate, Sublayer::ffn},
                                        MatrixRole{"up", &LayerWeights::up, Sublayer::ffn}};

constexpr MatrixRole output_role(Sublayer sublayer) noexcept {
  return sublayer == Sublayer::mixer ? MatrixRole{"output", &LayerWeights::output, sublayer}
                                     : MatrixRole{"down", &LayerWeights::down, sublayer};
}

/// The sublayer whose input matrix has this role, if it is one.
std::optional<Sublayer> sublayer_fed_by(std::string_view role) noexcept;

struct Weights {
  Matrix embedding;
  Matrix positions;
  std::vector<LayerWeights> layers;
  Norm final_norm;
  Matrix head;
};

struct TensorId {
  std::optional<std::size_t> layer;
  std::string_view role;  ///< The name of a member of `Weights` or `LayerWeights`.
  bool bias = false;

  /// Its name in a `.dw` file, such as "layers.3.query.bias".
  std::string name() const;
  bool operator==(const TensorId&) const = default;
};

/// Supplies tensors of exactly the shape asked for, or throws. They must outlive the `Weights`.
class WeightSource {
 public:
  virtual ~WeightSource() = default;
  virtual Matrix matrix(const TensorId& id, std::size_t rows, std::size_t columns) = 0;
  virtual std::span<const float> vector(const TensorId& id, std::size_t size) = 0;
};

/// Asks for each tensor once, in the order in which a forward pass reads them.
Weights load_weights(const ModelConfig& config, WeightSource& source);

}  // namespace drywood
