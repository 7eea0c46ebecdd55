// The float path, on Eigen. It is the yardstick for quantization loss, and is not bit-exact.
#pragma once

#include "drywood/backend.hpp"
#include "kernels/dense.hpp"

namespace drywood {

using kernels::DenseView;

inline DenseView transpose(const DenseView& view) {
  return {view.data, view.columns, view.rows, view.stride, !view.transposed};
}

/// On the calling thread.
void multiply_dense(const kernels::DenseProduct& product);
/// In blocks of the output, which do not depend on the number of threads.
void multiply_dense(const kernels::DenseProduct& product, Executor& executor);

/// For f32, f16 and bf16 weights.
void float_linear(const LinearOp& op, Executor& executor);

/// Over f32 pages.
void float_attention(const AttentionOp& op, Executor& executor);

}  // namespace drywood
