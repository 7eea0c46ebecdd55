// The scheduler's state for one generation, which several merged requests may share.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "kv/sequence_memory.hpp"
#include "scheduler/acceptance.hpp"
#include "scheduler/request_params.hpp"

namespace drywood::scheduler {

using kv::SequenceMemory;

struct Job;

static_assert(max_draft < kv::undo_tokens);

/// One drafter's state and record for one job.
struct JobDrafter {
  std::unique_ptr<Drafter::JobState> state{};
  Acceptance acceptance{};
  std::array<DraftToken, max_draft + 1> proposals{};  ///< For each row of this step.
};

struct Draft {
  std::vector<JobDrafter> drafters;
  // Exponentially decaying sums. Their ratio is the recent time for a token, in units of a step
  // without drafts.
  double recent_steps = 1;
  double recent_tokens = 1;

  // The rest is valid only within a step.
  std::size_t size = 0;   ///< How many of the last of `Job::tokens` are draft tokens.
  double acceptance = 1;  ///< The probability that all of them are accepted.
  /// The step's predicted time divided by its time without drafts, or 0 if the step does not
  /// speculate.
  double step_stretch = 0;
};

/// The result of the checks on a job's step, which cover its tokens since the last boundary.
enum class CheckResult { none, passed, failed };

/// One request's subscription to a job. A job lives as long as it has a subscriber.
struct Subscriber {
  Caller caller{};
  std::shared_ptr<Job> job{};
  /// The request joined an existing job, so its whole prompt counts as cached.
  bool merged = false;
  bool paused = false;

  void report_phase() const noexcept;
};

/// Whether two outputs have the same token and the same log-probabilities, bit for bit.
bool same_choice(const Output& a, const Output& b) noexcept;

using JobQueue = std::map<Rank, Job*>;

/// The record by which a tenant, or a group of tenants, gets its fair share. The times are counters
/// of events, not clock times.
struct FairShare {
  std::size_t running = 0;
  std::uint64_t last_start = 0;  ///< When it last started a job, or else when it arrived.
  /// When one of its prompts last went first in a step; 0 until it has a prompt.
  std::uint64_t last_prefill = 0;
};

/// A tenant's waiting jobs and its share. It exists as long as the tenant has a job.
struct TenantQueue : FairShare {
  std::shared_ptr<FairShare> group;
  JobQueue waiting;
};

struct Job {
  Job(RequestParams given, const Hash128& cache_root);

  /// Allocates the tokens, the sampler and the sequence's memory. A job that has never run has none
  /// of them, so a long queue stays small.
  void allocate(kv::PagePool& pool, const Settings& settings, std::size_t budget_tokens);
  void set_phase(Phase next) noexcept;
  /// Asks for the recurrent states, within this step's chunk, that other prompts may start from.
  void plan_checkpoints(const Settings& settings) noexcept;
  /// Takes the job's rows of logits from this step. It scores the prompt's tokens with those that
  /// precede them, and samples from the others into `chosen` until a token differs from the draft.
  /// If `Settings::check_finite` is set, a row that is not finite fails the job's check.
  void choose(std::span<const float> logits, const Settings& settings) noexcept;
  /// Removes the draft from `tokens`, and rolls the memory and the sampler back past its rejected
  /// tokens.
  void drop_draft() noexcept;

  /// The number of generated tokens in `tokens`. During a replay, `outputs` has more.
  std::size_t generated() const noexcept {
    return tokens.size() - draft.size - params.prompt.size();
  }
  /// Keeps only the first `count` generated tokens in `tokens`, and discards the unreleased
  /// outputs, scores and the ending. It also destroys the drafters' states, which assume that
  /// `tokens` only grows.
  void rewind(std::size_t count) noexcept;

  /// The output that was sampled from the logits at `position`, or null.
  const Output* output_at(std::size_t position) const noexcept;
  /// The unreleased score that was taken from the logits at `position`, or null.
  const Output* score_at(std::size_t position) const noexcept;
  /// Whether these logits give that score, or else equal those of `output_at(position)` and give
  /// its token.
  bool confirms(std::size_t position, std::span<const float> logits) noexcept;
  /// With `Settings::hold`, whether this step must be audited.
  bool awaits_check() const noexcept;
  /// Whether the job's memory has passed a checkpoint boundary in this step.
  bool passed_boundary() const noexcept {
    return SequenceMemory::next_boundary(start) <= memory->size();
  }

  /// Tokens to compute before the next one can be chosen; at least 1.
  std::size_t remaining() const noexcept { return tokens.size() - memory->size(); }

  /// How many of the remaining tokens come before the next page that a store supplies.
  std::size_t computable() const noexcept {
    return std::min(tokens.size(), load.chunk_limit) - memory->size();
  }

  /// The step's shape once the job's next `count` tokens are added to it.
  StepShape added_to(const StepShape& shape, std::size_t count) const noexcept {
    StepShape larger = shape.with(memory->traffic(memory->size(), count), false);
    larger.logit_rows += logit_rows(count);
    return larger;
  }

  /// The first position whose logits are still needed, so that it cannot come from the cache.
  std::size_t first_needed() const noexcept {
    return tokens.size() - draft.size - 1 - (params.prompt_logprobs - scores.size());
  }
  /// How many of the job's next `count` tokens need logits. They are the last of them.
  std::size_t logit_rows(std::size_t count) const noexcept {
    return std::max(memory->size() + count, first_needed()) - first_needed();
  }
  /// Whether both jobs still lack the end of one prompt, as `n` replies or scored labels do.
  bool lacks_same_prefix(const Job& other) const noexcept {
    return memory->size() < prefix_size && other.memory->size() < prefix_size &&
           has_same_prefix(other);
  }
  bool has_same_prefix(const Job& other) const noexcept {
    return tenant == other.tenant && prefix_hash == other.prefix_hash;
  }

  RequestParams params;
  Hash128 root;  ///< The root of the cache keys of its tenant and adapter.
  std::map<Rank, Subscriber*> subscribers;
  Rank rank;                      ///< The best rank of any subscriber.
  TenantQueue* tenant = nullptr;  ///< Set when the job is queued, and null while it is paused.
  Phase phase = Phase::queued;
  std::size_t cached_tokens = 0;
  std::size_t reached = 0;  ///< The largest size that its memory has had.
  std::vector<Output> outputs;
  std::size_t released = 0;    ///< How many outputs the subscribers have received.
  std::vector<Output> scores;  ///< Of the tokens that `params.prompt_logprobs` names, so far.
  bool scores_released = false;
  std::size_t faults = 0;  ///< The faults since it last made progress.

  // These are valid once `allocate` has been called.
  std::vector<Token> tokens;  ///< The prompt, the outputs and, within a step, the draft.
  std::size_t max_size = 0;   ///< The most tokens that its memory will hold.
  /// The part of the prompt that may come from the prefix cache, and its hash. The hash only
  /// decides which job waits for which, so a collision could cost time but not change a reply.
  std::size_t prefix_size = 0;
  std::uint64_t prefix_hash = 0;
  std::optional<SequenceMemory> memory;
  std::unique_ptr<TokenSampler> sampler;

  // These are valid while the job runs.
  /// Kept so that preemption needs no allocation and cannot fail.
  JobQueue::node_type queue_node;
  std::size_t index_in_tenant = 0;  ///< How many running jobs of its tenant come before it.
  std::size_t index_in_group = 0;   ///< The same for its group of tenants.
  /// The cache key of the checkpoint that its prefill reaches next.
  std::optional<Hash128> next_key;
  std::size_t chunk = 0;        ///< Its tokens in this step.
  std::size_t passed_over = 0;  ///< Steps since its prefill last went first.
  std::vector<Output> chosen;   ///< This step's accepted draft tokens, and the token after them.
  Status choice_failure;        ///< The error, if sampling failed.
  std::size_t start = 0;        ///< The memory's size before this step.
  std::size_t passed = 0;       ///< The memory's size when an audit last passed.
  CheckResult check = CheckResult::none;
  LoadState load;
  std::optional<Ending> ending;  ///< Set if the job ends in this step.
  /// A last sampled token that is not an output, such as a stop token.
  std::optional<Output> final_choice;
  /// This is last, because the destructors of the drafters' states read the other members.
  Draft draft;

 private:
  Output describe(std::span<const float> logits, Token token, bool logprobs) const;
  Output choose_from(std::span<const float> logits, std::span<const Token> context);
};

}  // namespace drywood::scheduler
