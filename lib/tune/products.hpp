// The two products of a training step with each matrix.
#pragma once

#include <map>
#include <vector>

#include "base/memory.hpp"
#include "drywood/backend.hpp"

namespace drywood::tune {

/// Rounded activations make the loss a staircase, so the test of the gradients against finite
/// differences brings a float form of this.
class Products {
 public:
  virtual ~Products() = default;

  virtual void forward(const LinearOp& op) = 0;
  /// The same with the transposed weights and no bias: from the gradient by the matrix's output to
  /// that by its input.
  virtual void backward(const LinearOp& op) = 0;
};

/// Runs both on the int8 kernels. The first `backward` with a matrix makes a 6-bit transposed copy
/// of its codes and group scales, which never change; scales and factors are read at each call.
class Int8Products final : public Products {
 public:
  /// Both must outlive this.
  Int8Products(Backend& backend, Executor& executor) : backend_(backend), executor_(executor) {}

  void forward(const LinearOp& op) override;
  void backward(const LinearOp& op) override;
  void drop_copies() noexcept { copies_.clear(); }

 private:
  struct Transposed {
    Buffer tiles;
    Matrix matrix;
  };

  Transposed transpose(const Matrix& source) const;

  Backend& backend_;
  Executor& executor_;
  std::map<const std::byte*, Transposed> copies_;  ///< By the source's codes.
  std::vector<float> scales_;
};

}  // namespace drywood::tune
