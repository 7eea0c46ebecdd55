// How many bits each matrix gets.
#pragma once

#include <span>
#include <vector>

#include "drywood/quantizer.hpp"
#include "model/model_impl.hpp"

namespace drywood {

/// The formats that the options give the matrices of a float model.
class Widths {
 public:
  /// Throws for a width that does not exist.
  explicit Widths(const QuantizeOptions& options);

  WeightFormat format_of(const TensorId& id, const Description& description) const;
  std::vector<Matrix> targets(const ModelImpl& model) const;

 private:
  WeightFormat layers_;
  WeightFormat head_;
  bool head_chosen_;
};

/// Widens `targets`, by at most `spare` bytes in all, wherever a byte saves the most divergence.
/// `exposures` are as in `Sensitivity`; a matrix for which it is 0 stays as it is.
void spend_bytes(std::span<Matrix> targets, std::span<const double> exposures, std::uint64_t spare);

}  // namespace drywood
