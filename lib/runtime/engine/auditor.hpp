// An audit computes a job's recent tokens again, into scratch memory, and compares the results bit
// for bit.
#pragma once

#include <span>

#include "kv/scratch_memory.hpp"
#include "model/runner_impl.hpp"
#include "scheduler/job.hpp"

namespace drywood::engine {

/// The fewest rows that run on the prefill kernels, so that an audit checks the decode kernels
/// against different code.
constexpr std::size_t audit_rows = 16;

/// Only the constructor allocates.
class Auditor {
 public:
  /// All must outlive the auditor. It borrows the runner and `logits` between steps. Only
  /// `strict` checks audit more than `audit_rows` tokens at once, and need the memory for that.
  Auditor(detail::RunnerImpl& runner, const detail::KvCacheImpl& cache, std::span<float> logits,
          bool strict);

  /// Whether the job's memory from position `first` on, its logits from `first_logits` on, and the
  /// tokens sampled from them all come out the same again. `first` must not be before the memory's
  /// `earliest`. Throws if the backend fails.
  bool agrees(scheduler::Job& job, std::size_t first, std::size_t first_logits);

  std::size_t scratch_bytes() const noexcept { return scratch_.bytes(); }

 private:
  std::size_t chunk_end(const scheduler::Job& job, std::size_t first,
                        std::size_t first_logits) const noexcept;

  Decoder& decoder_;
  const KvLayout& layout_;
  const std::span<float> logits_;
  const std::size_t vocabulary_;
  const std::size_t chunk_rows_;
  kv::ScratchMemory scratch_;
};

}  // namespace drywood::engine
