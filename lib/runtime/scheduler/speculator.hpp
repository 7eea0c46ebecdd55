// Decides, token by token, which drafter to ask and which guesses are worth a row of the step.
#pragma once

#include <span>
#include <vector>

#include "scheduler/job.hpp"

namespace drywood::scheduler {

/// The most rows that drafts add to a step.
constexpr std::size_t max_draft_rows = 48;

/// A right guess saves its job the time of a token. That counts as a share of the step, one for
/// each job in it, so that a job gains only where the others lose less in proportion. A guess is
/// taken if this, times the chance that it and all before it are right, exceeds what its row costs.
class Speculator {
 public:
  /// All three must outlive the speculator.
  Speculator(const kv::PagePool& pool, const Settings& settings, const CostModel& cost);

  /// Gives an equipped job its followers, unless it has them.
  void equip(Job& job);

  /// Adds drafts to the tokens and chunks of the jobs, all of which decode, and to their step.
  /// Takes only pages that are available. Returns the time that the drafters took.
  Time draft(std::span<Job* const> jobs, StepShape& shape) noexcept;

  /// The same with the outputs that jobs replay, in place of guesses. False if there are none.
  bool replay(std::span<Job* const> jobs, StepShape& shape) noexcept;

  /// Scores every guess that `Job::chosen` settles, also those that got no row.
  void learn(Job& job) noexcept;

 private:
  struct Source {
    Drafter* drafter;
    Acceptance acceptance{};  // Over all jobs.
    Time allowance = 0;       // For probes.
  };
  struct Choice {
    Token token = 0;
    double chance = 0;
  };

  bool fits(const Job& job) const noexcept;
  bool has_room(const Job& job) const noexcept;
  StepShape with_row(const Job& job) const noexcept;
  Choice best_guess(const Job& job) const noexcept;
  Time profit(const Job& job, double chance) const noexcept;
  void consult(std::size_t source, bool may_probe) noexcept;
  Time ask(std::size_t source) noexcept;
  bool extend(Job& job) noexcept;
  void append(Job& job, Token token) noexcept;

  const kv::PagePool& pool_;
  const Settings& settings_;
  const CostModel& cost_;
  std::vector<Source> sources_;
  // A cost model that saw only steps with drafts could not tell that they lose, so their runs end.
  std::size_t run_ = 0;
  std::size_t allowed_run_ = 0;

  // Of the step that is being drafted.
  std::vector<Job*> growing_;
  std::vector<Drafter::Question> questions_;
  std::size_t streams_ = 0;
  StepShape shape_;
  Time plain_ = 0;  // Without drafts.
  Time limit_ = 0;
  Time spent_ = 0;  // By drafters.
};

}  // namespace drywood::scheduler
