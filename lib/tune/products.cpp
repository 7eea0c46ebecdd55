#include "tune/products.hpp"

#include <algorithm>

#include "backend/float_ops.hpp"
#include "base/error.hpp"
#include "tune/row_math.hpp"

namespace drywood::tune {

void PackedProducts::forward(const LinearOp& op) {
  const Matrix& matrix = *op.weights;
  apply(op, false);
  for (std::size_t r = 0; matrix.bias != nullptr && r < op.rows; ++r) {
    add_multiple(1, matrix.bias, matrix.rows, op.out + r * matrix.rows);
  }
}

void PackedProducts::backward(const LinearOp& op) { apply(op, true); }

void PackedProducts::add_copy(const Matrix& matrix, const float* values, bool transposed) {
  copy_of(matrix, values, transposed);
}

const PackedMatrix& PackedProducts::copy_of(const Matrix& matrix, const float* values,
                                            bool transposed) {
  const auto [place, added] = places_.try_emplace({address_of(matrix), transposed}, places_.size());
  copies_.resize(std::max(copies_.size(), places_.size()));
  PackedMatrix& copy = copies_[place->second];
  if (!added) return copy;
  if (values == nullptr) fail(ErrorCode::internal, "a matrix has neither data nor a packed copy");
  const DenseView weights{values, matrix.rows, matrix.columns, matrix.columns};
  copy.assign(transposed ? transpose(weights) : weights, precision_, executor_);
  return copy;
}

void PackedProducts::apply(const LinearOp& op, bool transposed) {
  const Matrix& matrix = *op.weights;
  const PackedMatrix& copy =
      copy_of(matrix, reinterpret_cast<const float*>(matrix.data), transposed);
  const std::size_t width = transposed ? matrix.rows : matrix.columns;
  input_.assign({op.in, op.rows, width, width}, std::max(precision_, Precision::bits8), executor_);
  multiply(input_, copy, op.out, op.accumulate, executor_);
}

}  // namespace drywood::tune
