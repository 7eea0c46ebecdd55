// What guesses a job's next tokens. A guess decides how fast a reply comes, never what it says.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "drywood/tokenizer.hpp"
#include "scheduler/cost_model.hpp"

namespace drywood::scheduler {

struct Job;

struct Guess {
  Token token = 0;
  double confidence = 0;  ///< The drafter's own odds of being right, below 1; 0 is no guess.
};

struct GuessCost {
  Time shared = 0;   ///< Of a call to `Drafter::guess`, for however many jobs.
  Time own = 0;      ///< Of this job's part in each call.
  Time backlog = 0;  ///< Once, to read the tokens that the drafter has not seen.
};

/// All calls come from the scheduler's thread, and only `follow` may allocate.
class Drafter {
 public:
  /// What a drafter keeps for one job. The job destroys it when it ends, while it is still whole.
  class Follower {
   public:
    virtual ~Follower() = default;
    /// Nothing if the token after `Job::tokens` cannot be guessed now.
    virtual std::optional<GuessCost> cost() noexcept { return GuessCost(); }
    /// The job stops running, so whatever others could use goes back.
    virtual void rest() noexcept {}
  };

  struct Question {
    Follower* follower = nullptr;  ///< One of this drafter's, which has just named a cost.
    Guess* answer = nullptr;       ///< Left alone if there is no guess.
  };

  virtual ~Drafter() = default;

  /// The drafter must outlive the follower.
  virtual std::unique_ptr<Follower> follow(const Job& job) = 0;

  /// Guesses the token after each job's `tokens`, and returns the time spent on arithmetic. Of a
  /// backlog that would take longer than `limit`, only a piece is read, and no guess is made.
  virtual Time guess(std::span<const Question> questions, Time limit) noexcept = 0;
};

}  // namespace drywood::scheduler
