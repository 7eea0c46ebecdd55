// Cuts attention into tasks for one kernel set. The cut never changes a result.
#pragma once

#include <span>

#include "kernels/kernels.hpp"

namespace drywood {

/// With enough `scratch`, a few rows over long contexts are spread over threads by segment, and
/// sequences that share pages read them once.
void cpu_attention(const AttentionOp& op, const kernels::KernelSet& kernels, Executor& executor,
                   std::span<float> scratch) noexcept;

}  // namespace drywood
