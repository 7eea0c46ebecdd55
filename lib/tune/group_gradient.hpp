// The gradient by the logarithms of a matrix's group scales.
#pragma once

#include <vector>

#include "drywood/backend.hpp"

namespace drywood::tune {

/// Each result is added to `sums`, which is laid out like `Matrix::group_scales`.
class GroupGradient {
 public:
  explicit GroupGradient(Executor& executor) : executor_(executor) {}

  /// Takes `rows` positions of the input of `matrix`, and of those that share its column factors.
  void read(const Matrix& matrix, std::size_t rows, const float* in);
  /// From the gradient by the output of one of those matrices.
  void add(const Matrix& matrix, const float* d_out, float* sums) const;

  /// From one row that was looked up in `table`, and the gradient by it.
  static void add_lookup(const Matrix& table, std::size_t row, const float* values,
                         const float* d_values, float* sums);

 private:
  Executor& executor_;
  std::size_t rows_ = 0;
  std::vector<float> input_;  ///< As the codes meet it: conditioned, and padded to whole groups.
};

}  // namespace drywood::tune
