// Float matrix products, for float models. They are Eigen's, compiled once for each
// vector width, so their last bits depend on the CPU.
#pragma once

#include <cstddef>

namespace drywood::kernels {

/// A row-major matrix whose rows start `stride` floats apart; column-major if `transposed`.
struct DenseView {
  const float* data;
  std::size_t rows;
  std::size_t columns;
  std::size_t stride;
  bool transposed = false;
};

/// out = factor * left * right, or out += that. `out` lies by row and overlaps neither.
struct DenseProduct {
  DenseView left;
  DenseView right;
  float* out;
  std::size_t out_stride;
  bool accumulate = false;
  float factor = 1;
};

/// `left` must not be transposed, as every host would carry the code for that.
using MultiplyDense = void (*)(const DenseProduct& product);

/// The widest of those below that this build has and this CPU runs.
MultiplyDense widest_multiply_dense() noexcept;

void multiply_dense_baseline(const DenseProduct& product);
void multiply_dense_avx2(const DenseProduct& product);
void multiply_dense_avx512(const DenseProduct& product);

}  // namespace drywood::kernels
