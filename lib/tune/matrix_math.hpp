// The matrix products of calibration and tuning. Their bits depend neither on the CPU nor on the
// number of threads.
#pragma once

#include <vector>

#include "base/memory.hpp"
#include "drywood/host.hpp"
#include "kernels/fitting.hpp"

namespace drywood::tune {

using kernels::DenseProduct;
using kernels::DenseView;
using kernels::Precision;

/// The fastest set that this CPU runs.
const kernels::FittingKernels& fitting_kernels();

/// Multiplies floats, on the calling thread. Without terms, `out` stays as it is.
void multiply(const DenseProduct& product);
void multiply(const DenseProduct& product, Executor& executor);

/// A matrix rounded to integers, which multiply two (at 12 bits) to four times as fast as floats.
class PackedMatrix {
 public:
  PackedMatrix() = default;
  PackedMatrix(const DenseView& values, Precision precision, Executor& executor) {
    assign(values, precision, executor);
  }

  /// Reuses the memory where it can. `weights`, if not null, multiply the columns.
  void assign(const DenseView& values, Precision precision, Executor& executor,
              const float* weights = nullptr);

  std::size_t rows() const noexcept { return rows_; }
  const kernels::PackedView& view() const noexcept { return view_; }

 private:
  std::size_t rows_ = 0;
  kernels::PackedView view_{};
  Buffer memory_;
};

/// out = left * rightᵀ, or out += that. Both factors have 12 bits, or else the right one has 7.
void multiply(const PackedMatrix& left, const PackedMatrix& right, float* out, bool accumulate,
              Executor& executor);

/// Adds the diagonal blocks of values * valuesᵀ to `sums`, in which they are stacked, but only on
/// and below the diagonal is the result whole. `block` is the number of rows, or a multiple of 32.
void add_gram_blocks(const PackedMatrix& values, std::size_t block, float* sums,
                     Executor& executor);

}  // namespace drywood::tune
