#include "tune/products.hpp"

#include <algorithm>

#include "backend/float_ops.hpp"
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

void PackedProducts::apply(const LinearOp& op, bool transposed) {
  const Matrix& matrix = *op.weights;
  DenseView weights{reinterpret_cast<const float*>(matrix.data), matrix.rows, matrix.columns,
                    matrix.columns};
  if (transposed) weights = transpose(weights);
  const auto [place, added] = places_.try_emplace({matrix.data, transposed}, places_.size());
  copies_.resize(std::max(copies_.size(), places_.size()));
  PackedMatrix& copy = copies_[place->second];
  if (added) copy.assign(weights, precision_, executor_);
  input_.assign({op.in, op.rows, weights.columns, weights.columns},
                std::max(precision_, Precision::bits8), executor_);
  multiply(input_, copy, op.out, op.accumulate, executor_);
}

}  // namespace drywood::tune
