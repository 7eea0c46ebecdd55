// Coordinate descent over the codes of a matrix, as in CDQuant (Nair and Suggala, 2024). Error
// feedback rounds each weight before it knows the errors of later ones, so some of its choices can
// be improved afterwards.
#pragma once

#include "quantize/conditioning.hpp"

namespace drywood {

/// The rounded rows of one block, as stored values. Columns are in the order of the Hessian's
/// slots, and within a slot in the order of its steps.
struct RoundedBlock {
  FloatMatrix integers;
  FloatMatrix group_scales;
  std::vector<float> row_scales;
};

/// Errors E cost trace(Eᵀ G E H), with G over the rows and H over the columns.
class CodeDescent {
 public:
  /// `conditioning` must outlive this.
  CodeDescent(const Hessian& hessian, const Conditioning& conditioning,
              const kernels::RoundingGrid& grid, Executor& executor);

  /// Moves each integer to a neighbour on the grid wherever that lowers the cost, and returns the
  /// sum of those gains. `errors` are the weights less their rounded values, in the Hessian's
  /// order, and `row_curvature` is G.
  double improve(const FloatMatrix& errors, const FloatMatrix& row_curvature,
                 RoundedBlock& block) const;

 private:
  float neighbour(float integer, bool above) const;

  const Conditioning& conditioning_;
  kernels::RoundingGrid grid_;
  FloatMatrix curvature_;  ///< H, for stored values.
};

}  // namespace drywood
