// The two matrix products of a training step: forward, and backward to the input.
#pragma once

#include <map>
#include <vector>

#include "drywood/backend.hpp"
#include "tune/matrix_math.hpp"

namespace drywood::tune {

/// This is an interface for the test of gradients against finite differences. That test needs float
/// products, because with int8 activations the loss is piecewise constant.
class Products {
 public:
  virtual ~Products() = default;

  virtual void forward(const LinearOp& op) = 0;
  /// Multiplies by the transposed weights, with no bias. That takes the gradient by the matrix's
  /// output to the gradient by its input.
  virtual void backward(const LinearOp& op) = 0;
};

/// What tells a matrix from others: the address of its data or, if it has none, its own.
inline const void* address_of(const Matrix& matrix) noexcept {
  return matrix.data != nullptr ? static_cast<const void*>(matrix.data) : &matrix;
}

/// Runs both with packed copies of f32 weights, which it makes when it first meets them.
class PackedProducts final : public Products {
 public:
  /// `precision` is that of the weights. `executor` must outlive this.
  PackedProducts(Precision precision, Executor& executor)
      : precision_(precision), executor_(executor) {}

  void forward(const LinearOp& op) override;
  void backward(const LinearOp& op) override;
  /// Packs `values` for a matrix that has no data. Its floats then
  /// need not stay in memory.
  void add_copy(const Matrix& matrix, const float* values, bool transposed);
  /// Call it when weights have changed, or other weights may take their addresses.
  void drop_copies() noexcept { places_.clear(); }

 private:
  const PackedMatrix& copy_of(const Matrix& matrix, const float* values, bool transposed);
  void apply(const LinearOp& op, bool transposed);

  Precision precision_;
  Executor& executor_;
  std::map<std::pair<const void*, bool>, std::size_t> places_;
  std::vector<PackedMatrix> copies_;  ///< Dropped ones stay, for their memory.
  PackedMatrix input_;
};

}  // namespace drywood::tune
