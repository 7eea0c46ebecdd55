// Chunked prefill: decides how many tokens each running job gets in the next step.
#pragma once

#include <span>
#include <vector>

#include "scheduler/job.hpp"

namespace drywood::scheduler {

/// Every decoding job gets one token. Prompts share the rest of the step's tokens and of its target
/// time.
class ChunkSizer {
 public:
  /// Both must outlive the sizer.
  ChunkSizer(const Settings& settings, const CostModel& cost);

  /// Sets `Job::chunk` for each of the jobs, which are in the order of `RunQueue::running`.
  void size(std::span<Job* const> running) noexcept;

 private:
  void order_prompts() noexcept;
  Job* computing_job(Job& job) const noexcept;
  std::size_t room_for(const StepShape& shape, const Job& job) const noexcept;
  std::size_t affordable(const StepShape& shape, const Job& job, Time limit) const noexcept;

  const Settings& settings_;
  const CostModel& cost_;
  std::vector<Job*> prompts_;
  std::uint64_t last_turn_ = 2;  // Turns are even; newcomers get the odd numbers between them.
};

}  // namespace drywood::scheduler
