// Speculative decoding: decides, token by token, which drafter to run and which draft tokens are
// worth verifying.
#pragma once

#include <span>
#include <vector>

#include "scheduler/job.hpp"

namespace drywood::scheduler {

/// An accepted draft token saves its job the time of one token, while its row slows every job in
/// the step. The saving is therefore divided by the number of jobs. A token is added if that
/// saving, times the probability that it and all earlier draft tokens are accepted, exceeds the
/// cost of its row.
class Speculator {
 public:
  /// All three must outlive the speculator.
  Speculator(const kv::PagePool& pool, const Settings& settings, const CostModel& cost);

  /// Creates each drafter's state for a job that has been allocated, unless it exists.
  void allocate(Job& job);

  /// Adds drafts to the tokens and chunks of the jobs, all of which decode, and to their step.
  /// Takes only pages that are available. Returns the time that the drafters took.
  Time draft(std::span<Job* const> jobs, StepShape& shape) noexcept;

  /// Like `draft`, but drafts the outputs that jobs are replaying after a fault. Returns false if
  /// there are none.
  bool replay(std::span<Job* const> jobs, StepShape& shape) noexcept;

  /// Updates the acceptance estimates with every proposal that `Job::chosen` confirms or refutes,
  /// including those that got no row.
  void learn(Job& job) noexcept;

 private:
  struct DrafterStats {
    Drafter* drafter;
    Acceptance acceptance{};  // Over all jobs.
    Time probe_budget = 0;    // Time saved up for probes.
  };

  bool fits(const Job& job) const noexcept;
  bool has_room(const Job& job) const noexcept;
  StepShape with_row(const Job& job) const noexcept;
  DraftToken best_proposal(const Job& job) const noexcept;
  Time time_saved(const Job& job, double chance) const noexcept;
  Time expected_gain(const Job& job, double rate, Time already_saved) const noexcept;
  void request_proposals(std::size_t index, bool may_probe) noexcept;
  Time run_drafter(std::size_t index) noexcept;
  bool extend(Job& job) noexcept;
  void append(Job& job, Token token) noexcept;

  const kv::PagePool& pool_;
  const Settings& settings_;
  const CostModel& cost_;
  std::vector<DrafterStats> drafters_;
  // The number of consecutive steps with drafts, and its limit. If the cost model saw only such
  // steps, it could not learn that plain steps are faster.
  std::size_t run_ = 0;
  std::size_t allowed_run_ = 0;

  // The rest describes the step that is being drafted.
  std::vector<Job*> growing_;
  std::vector<Drafter::DraftRequest> requests_;
  std::size_t streams_ = 0;
  StepShape shape_;
  Time plain_ = 0;  // Its predicted time without drafts.
  Time limit_ = 0;
  Time spent_ = 0;  // The time that drafters have taken.
};

}  // namespace drywood::scheduler
