// The tensors of a decoder, and the one list of their names and shapes.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "drywood/backend.hpp"
#include "model/description.hpp"

namespace drywood {

/// Whatever the description does not call for is empty.
struct LayerWeights {
  Norm attention_norm;
  Matrix query;
  Matrix key;
  Matrix value;
  Norm query_norm;
  Norm key_norm;
  Matrix output;
  Norm post_attention_norm;  ///< Of the output of attention.
  Norm ffn_norm;
  Matrix gate;
  Matrix up;
  Matrix down;
  Norm post_ffn_norm;
};

struct Weights {
  Matrix embedding;
  Matrix positions;
  std::vector<LayerWeights> layers;
  Norm final_norm;
  Matrix head;
};

struct TensorId {
  std::optional<std::size_t> layer;
  std::string_view role;  ///< The member's name above.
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
Weights load_weights(const Description& description, WeightSource& source);

}  // namespace drywood
