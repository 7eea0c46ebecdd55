// The interface of the drafters of speculative decoding. Draft tokens change a reply's speed, never
// its text.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "drywood/tokenizer.hpp"
#include "scheduler/cost_model.hpp"

namespace drywood::scheduler {

struct Job;

struct DraftToken {
  Token token = 0;
  /// The drafter's estimate of acceptance, below 1. It is 0 if there is no token.
  double confidence = 0;
  /// It has weighed `DraftRequest::rival` too, and so replaces that even if it is less sure.
  bool supersedes = false;
};

struct DraftCost {
  Time shared = 0;   ///< The fixed time of a call to `Drafter::propose`.
  Time own = 0;      ///< The time that this job adds to each call.
  Time backlog = 0;  ///< The one-off time to read the tokens that the drafter has not seen.
};

/// All calls come from the scheduler's thread, and only `make_state` may allocate for a job that
/// has no constraint.
class Drafter {
 public:
  /// A drafter's state for one job. It is destroyed before the job's other members, so its
  /// destructor may read them.
  class JobState {
   public:
    virtual ~JobState() = default;
    /// Returns nothing if the drafter cannot propose the token after `Job::tokens` now.
    virtual std::optional<DraftCost> cost() noexcept { return DraftCost(); }
    /// Shows the step's logits once `Job::chosen` is sampled from them: a row for the job's last
    /// certain token, and one for each draft token, which `Job::tokens` still has.
    virtual void observe(std::span<const float> /*logits*/) noexcept {}
    /// Called when the job stops running, to release the memory that other jobs could use.
    virtual void release() noexcept {}
  };

  struct DraftRequest {
    /// A state of this drafter whose `cost` has just returned a value.
    JobState* state = nullptr;
    DraftToken* proposal = nullptr;  ///< Unchanged if the drafter proposes nothing.
    /// The best proposal of the earlier drafters, with its calibrated confidence.
    DraftToken rival{};
  };

  virtual ~Drafter() = default;

  /// The drafter must outlive the state.
  virtual std::unique_ptr<JobState> make_state(const Job& job) = 0;

  /// Proposes the token after each job's `tokens`, and returns the time spent computing. If reading
  /// a job's backlog would take longer than `limit`, it reads only a part and proposes nothing for
  /// that job.
  virtual Time propose(std::span<const DraftRequest> requests, Time limit) noexcept = 0;
};

}  // namespace drywood::scheduler
