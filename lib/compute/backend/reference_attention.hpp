// The scalar definition of the KV write, and of attention over int8 and f16 pages.
#pragma once

#include "drywood/backend.hpp"

namespace drywood {

void reference_kv_write(const KvWriteOp& op) noexcept;
void reference_attention(const AttentionOp& op, Executor& executor);

}  // namespace drywood
