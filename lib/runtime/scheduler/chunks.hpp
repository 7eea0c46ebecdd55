// How many tokens each running job gets in the next step.
#pragma once

#include <span>
#include <vector>

#include "scheduler/job.hpp"

namespace drywood::scheduler {

/// Every stream gets one token. Prompts share the rest of the chunk and, while there are streams,
/// the rest of the step's target time.
class ChunkSizer {
 public:
  /// Both must outlive the sizer.
  ChunkSizer(const Settings& settings, const CostModel& cost);

  /// Sets `Job::chunk` for each of the jobs, which are in the order of `RunQueue::running`.
  void size(std::span<Job* const> running) noexcept;

 private:
  void order_prompts() noexcept;
  Job* worker_for(Job& job) const noexcept;
  std::size_t affordable(const StepShape& shape, const Job& job, Time limit) const noexcept;

  const Settings& settings_;
  const CostModel& cost_;
  std::vector<Job*> prompts_;
  std::uint64_t steps_ = 0;
};

}  // namespace drywood::scheduler
