// One computation, and the callers who wait for it.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "kv/page_sequence.hpp"
#include "scheduler/acceptance.hpp"
#include "scheduler/work.hpp"

namespace drywood::scheduler {

struct Job;

/// The most tokens that are guessed for a job in one step.
constexpr std::size_t max_draft = 15;
static_assert(max_draft < kv::undo_tokens);

/// One drafter's dealings with a job.
struct Track {
  std::unique_ptr<Drafter::Follower> follower{};
  Acceptance acceptance{};
  std::array<Guess, max_draft + 1> guesses{};  ///< In this step, for each row of the job.
};

struct Draft {
  std::vector<Track> tracks;
  // Fading sums, whose ratio is the time of a token in steps without drafts.
  double recent_steps = 1;
  double recent_tokens = 1;

  // Within a step.
  std::size_t size = 0;     ///< So many of the last of `Job::tokens` are guesses.
  double reach = 1;         ///< The chance that all of them are right.
  double step_stretch = 0;  ///< The step's time over that without drafts; 0 if none could be made.
};

/// A caller's place in a job, which lives as long as it has one.
struct Seat {
  Caller caller{};
  std::shared_ptr<Job> job{};
  bool merged = false;  ///< It joined a job that was there, so it computes none of its prompt.

  void report_phase() const noexcept;
};

using JobQueue = std::map<Rank, Job*>;

struct Job {
  Job(Work given, const Hash128& cache_root);

  /// Allocates what running takes, which a waiting job goes without.
  void equip(kv::PagePool& pool, std::size_t vocabulary, std::size_t budget_tokens);
  void enter(Phase next) noexcept;
  /// Fills `chosen` from the rows of logits, for as long as the draft is right.
  void choose(std::span<const float> logits, std::size_t vocabulary) noexcept;
  /// Takes the draft out of `tokens`, and its wrong part out of the pages.
  void drop_draft() noexcept;

  /// Tokens to compute before the next one can be chosen; at least 1.
  std::size_t remaining() const noexcept { return tokens.size() - sequence->size(); }

  /// The step, with the job's next `count` tokens in it.
  StepShape added_to(const StepShape& shape, std::size_t count) const noexcept {
    return shape.with(sequence->groups(), sequence->size(), count, count == remaining());
  }

  Work work;
  std::uint64_t prompt_hash;
  Hash128 root;  ///< Of the tenant's key chain.
  std::map<Rank, Seat*> seats;
  Rank rank;  ///< That of the first seat.
  Phase phase = Phase::queued;
  std::size_t cached_tokens = 0;
  std::size_t reached = 0;  ///< The most that the sequence ever held.
  std::vector<Output> outputs;

  // From `equip` on.
  std::vector<Token> tokens;  ///< The prompt, the outputs and, within a step, the draft.
  std::size_t max_size = 0;   ///< The most that the sequence will hold.
  std::optional<kv::PageSequence> sequence;
  std::optional<Sampler> sampler;

  // While it runs.
  JobQueue::node_type queue_node;    ///< Kept, so that preemption cannot fail.
  std::optional<Hash128> next_page;  ///< The key of the page that its prefill is about to fill.
  std::size_t chunk = 0;             ///< Its tokens in this step.
  std::size_t passed_over = 0;       ///< Steps since its prefill last went first.
  std::vector<Output> chosen;        ///< In this step: the right guesses, and the token after them.
  Status choice_failure;             ///< Why that token is missing.
  Draft draft;                       ///< Last, since its followers read the rest as they go.
};

}  // namespace drywood::scheduler
