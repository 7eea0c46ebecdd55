// The float path, on Eigen. It is the yardstick for quantization loss, and is not bit-exact.
#pragma once

#include "drywood/backend.hpp"

namespace drywood {

/// For f32, f16 and bf16 weights.
void float_linear(const LinearOp& op, Executor& executor);

/// Over f32 pages.
void float_attention(const AttentionOp& op, Executor& executor);

}  // namespace drywood
