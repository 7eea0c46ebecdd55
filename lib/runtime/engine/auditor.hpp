// Computes a job's recent tokens again, into scratch, and compares the bits.
#pragma once

#include <span>
#include <vector>

#include "base/memory.hpp"
#include "model/runner_impl.hpp"
#include "scheduler/job.hpp"

namespace drywood::engine {

/// A batch of this many rows takes the kernels for prompts rather than those for decoding.
constexpr std::size_t audit_rows = 16;

/// Only the constructor allocates.
class Auditor {
 public:
  /// All must outlive the auditor. It borrows the runner and `logits` between steps.
  Auditor(detail::RunnerImpl& runner, const detail::KvCacheImpl& cache, std::span<float> logits);

  /// Whether the job's keys and values from `first` on, its logits from `first_logits` on, and the
  /// tokens chosen from those, come out the same. `first` is not before the sequence's `earliest`.
  /// Throws if the backend fails.
  bool agrees(scheduler::Job& job, std::size_t first, std::size_t first_logits);

  std::size_t scratch_bytes() const noexcept { return tables_.size() + pages_.size(); }

 private:
  std::size_t piece_end(const scheduler::Job& job, std::size_t first,
                        std::size_t first_logits) const noexcept;
  kv::PageTables shadow(const kv::PageSequence& sequence, std::size_t first,
                        std::size_t end) noexcept;
  bool same_pages(const kv::PageSequence& sequence, kv::PageTables copies, std::size_t first,
                  std::size_t end) const noexcept;

  Decoder& decoder_;
  const KvLayout& layout_;
  const std::span<float> logits_;
  const std::size_t vocabulary_;
  const std::size_t piece_rows_;
  const std::size_t table_size_;
  Buffer tables_;
  Buffer pages_;
};

}  // namespace drywood::engine
