// One computation, and the callers who wait for it.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "kv/page_sequence.hpp"
#include "scheduler/acceptance.hpp"
#include "scheduler/request_params.hpp"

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

/// What checks made of a job's step, and of its earlier positions in the same page.
enum class Verdict { none, passed, failed };

/// A caller's place in a job, which lives as long as it has one.
struct Subscriber {
  Caller caller{};
  std::shared_ptr<Job> job{};
  bool merged = false;  ///< It joined a job that was there, so it computes none of its prompt.

  void report_phase() const noexcept;
};

/// Whether a caller could not tell them apart by token and log-probability.
bool same_choice(const Output& a, const Output& b) noexcept;

using JobQueue = std::map<Rank, Job*>;

/// How much of the engine a tenant, or a group of tenants, has. The times count events of any of
/// them.
struct Share {
  std::size_t running = 0;
  std::uint64_t last_start = 0;    ///< When it last started a job, or else when it came.
  std::uint64_t last_prefill = 0;  ///< When one of its prompts last went first in a step.
};

/// Lives as long as it has a job.
struct Tenant : Share {
  std::shared_ptr<Share> group;
  JobQueue waiting;
};

struct Job {
  Job(RequestParams given, const Hash128& cache_root);

  /// Allocates what running takes, which a waiting job goes without.
  void equip(kv::PagePool& pool, const Settings& settings, std::size_t budget_tokens);
  void enter(Phase next) noexcept;
  /// Fills `chosen` from the rows of logits, for as long as the draft is right. A row that fails
  /// the settings' check fails the verdict.
  void choose(std::span<const float> logits, const Settings& settings) noexcept;
  /// Takes the draft out of `tokens`, and its wrong part out of the pages.
  void drop_draft() noexcept;

  /// The outputs in `tokens`. In a replay there are more in `outputs`.
  std::size_t made() const noexcept { return tokens.size() - draft.size - params.prompt.size(); }
  /// Takes all but `count` outputs out of `tokens`, and forgets those that nobody has heard, and
  /// the ending. The followers go, since they count on tokens that only grow.
  void rewind(std::size_t count) noexcept;

  /// What was chosen from the logits at `position`, if anything.
  const Output* output_at(std::size_t position) const noexcept;
  /// Whether these logits, and the choice from them, are those of that output.
  bool confirms(std::size_t position, std::span<const float> logits) noexcept;
  /// If outputs are held: whether this step needs a verdict.
  bool awaits_verdict() const noexcept;
  /// In this step.
  bool filled_page() const noexcept {
    return start / kv::page_tokens != sequence->size() / kv::page_tokens;
  }

  /// Tokens to compute before the next one can be chosen; at least 1.
  std::size_t remaining() const noexcept { return tokens.size() - sequence->size(); }

  /// Of those, the ones before a page that has come from outside.
  std::size_t lacking() const noexcept {
    return std::min(tokens.size(), supply.horizon) - sequence->size();
  }

  /// The step, with the job's next `count` tokens in it.
  StepShape added_to(const StepShape& shape, std::size_t count) const noexcept {
    return shape.with(sequence->groups(), sequence->size(), count, count == remaining());
  }

  RequestParams params;
  Hash128 root;  ///< Of the tenant's key chain.
  std::map<Rank, Subscriber*> subscribers;
  Rank rank;                 ///< That of the first seat.
  Tenant* tenant = nullptr;  ///< From when it is queued.
  Phase phase = Phase::queued;
  std::size_t cached_tokens = 0;
  std::size_t reached = 0;  ///< The most that the sequence ever held.
  std::vector<Output> outputs;
  std::size_t released = 0;  ///< The outputs that its callers have heard.
  std::size_t faults = 0;    ///< Since it last got on.

  // From `equip` on.
  std::vector<Token> tokens;  ///< The prompt, the outputs and, within a step, the draft.
  std::size_t max_size = 0;   ///< The most that the sequence will hold.
  std::optional<kv::PageSequence> sequence;
  std::unique_ptr<TokenSampler> sampler;

  // While it runs.
  JobQueue::node_type queue_node;    ///< Kept, so that preemption cannot fail.
  std::size_t index_in_tenant = 0;   ///< How many running jobs of its tenant come before it.
  std::size_t index_in_group = 0;    ///< The same for its group of tenants.
  std::optional<Hash128> next_page;  ///< The key of the page that its prefill is about to fill.
  std::size_t chunk = 0;             ///< Its tokens in this step.
  std::size_t passed_over = 0;       ///< Steps since its prefill last went first.
  std::vector<Output> chosen;        ///< In this step: the right guesses, and the token after them.
  Status choice_failure;             ///< Why that token is missing.
  std::size_t start = 0;             ///< The sequence's size before this step.
  std::size_t passed = 0;            ///< Its size at the last verdict that passed.
  Verdict verdict = Verdict::none;
  Supply supply;
  std::optional<Ending> ending;  ///< Reached in this step.
  std::optional<Output> unsaid;  ///< A last choice that is no output, such as a stop token.
  Draft draft;                   ///< Last, since its followers read the rest as they go.

 private:
  Output choose_from(std::span<const float> logits, std::span<const Token> context);
};

}  // namespace drywood::scheduler
