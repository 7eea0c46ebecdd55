// Operations on float weights and f32 pages, using Eigen. They are the baseline for measuring
// quantization loss, and are not bit-exact.
#pragma once

#include "drywood/backend.hpp"
#include "kernels/dense.hpp"

namespace drywood {

using kernels::DenseView;

inline DenseView transpose(const DenseView& view) {
  return {view.data, view.columns, view.rows, view.stride, !view.transposed};
}

/// Multiplies on the calling thread. `left` must not be transposed.
void multiply_dense(const kernels::DenseProduct& product);

/// `Backend::linear` for f32, f16 and bf16 weights.
void float_linear(const LinearOp& op, Executor& executor);

/// `Backend::attention` over f32 pages.
void float_attention(const AttentionOp& op, Executor& executor);

}  // namespace drywood
