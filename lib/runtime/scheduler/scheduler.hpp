// Decides what runs in each step. It sees no model, clock, thread or text.
#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "scheduler/chunks.hpp"
#include "scheduler/run_queue.hpp"
#include "scheduler/speculator.hpp"

namespace drywood::scheduler {

/// Tokens to append to a sequence, whose pages are reserved.
struct Item {
  kv::PageSequence* sequence = nullptr;
  std::span<const Token> tokens{};
  std::size_t logits = 0;  ///< How many of the last tokens need logits.
};

struct Counts {
  std::uint64_t merged = 0;
  std::uint64_t preemptions = 0;
  std::uint64_t steps = 0;
  std::uint64_t prefill_tokens = 0;
  std::uint64_t cached_tokens = 0;
  std::uint64_t generated_tokens = 0;
  std::uint64_t drafted_tokens = 0;
  std::uint64_t accepted_tokens = 0;
  std::uint64_t given_up = 0;  ///< Jobs that ended because of a fault.
};

/// What checks found wrong with memory, which any job and any cached page may have drawn on.
struct Damage {
  bool found = false;
  Status repair{};  ///< An error if it is still there.
};

/// A job ends at this many faults with no progress between them.
constexpr std::size_t max_faults = 5;

/// A step is `plan`; `draft`; a forward pass that commits the `items`; `sample`; `complete`; any
/// checks, which set verdicts in the `batch`; and `release`. If the pass fails, `fail_step` takes
/// the place of the rest. Callers come and go between steps.
/// A step's cost grows with the tenants but not with their waiting jobs, and a step that only
/// decodes allocates nothing.
/// For one thread at a time.
class Scheduler {
 public:
  /// The pool is the scheduler's alone, and must outlive it.
  Scheduler(kv::PagePool& pool, const Settings& settings);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  /// The listener hears of any failure, even at once. A late caller first hears what it missed.
  void add(const Caller& caller, RequestParams params) noexcept;
  /// The listener hears nothing more. An unknown id is ignored.
  void remove(std::uint64_t id) noexcept;

  bool idle() const noexcept { return subscribers_.empty(); }

  /// Ends the callers whose deadlines have passed, as `plan` does.
  void expire(Time now) noexcept;
  /// Chooses the next step. False when nothing is left to do, or all that runs waits for pages.
  bool plan(Time now) noexcept;
  /// If jobs wait for pages: when to plan again, unless the connector has news before.
  std::optional<Time> wake_time() const noexcept { return wake_time_; }
  /// Adds guesses to a step that only decodes, and returns the time of the drafters' arithmetic.
  /// Like `sample`, it calls no listener and leaves `counts` alone.
  Time draft() noexcept;
  std::span<const Item> items() const noexcept { return items_; }
  /// The most rows of logits in a step.
  std::size_t max_logit_rows() const noexcept {
    const std::size_t guesses = settings_.drafters.empty() ? 0 : max_draft * settings_.max_running;
    return settings_.max_running + std::min(guesses, max_draft_rows);
  }
  /// Chooses tokens from the rows of logits that the items asked for.
  void sample(std::span<const float> logits) noexcept;
  /// Adds the tokens to their jobs. `elapsed` is the time of the forward pass and the sampling.
  void complete(Time elapsed) noexcept;
  std::span<Job* const> batch() const noexcept { return batch_; }
  /// Hands out tokens and publishes pages; or, after a fault, drops what it may have reached, so
  /// that it is computed again.
  void release(const Damage& damage = {}) noexcept;
  /// Ends the jobs that were in the step.
  void fail_step(Status failure) noexcept;

  /// The most tokens that a job may hold, so that it fits the pool alone. For any thread.
  std::size_t budget_tokens() const noexcept { return budget_tokens_; }

  Counts counts() const noexcept;
  std::span<Job* const> running() const noexcept { return queue_.running(); }

 private:
  void subscribe(const Caller& caller, RequestParams params);
  void admit(Time now) noexcept;
  void refuse_hopeless(Job& job, Time now) noexcept;
  void consult_supplier(Time now) noexcept;
  void follow_order(Job& job, Time now) noexcept;
  void list_items() noexcept;
  void accept(Job& job, const Output& output);
  void hand_out(Job& job) noexcept;
  void start_over(const Damage& damage) noexcept;
  void close_to_twins(Job& job) noexcept;
  void redo(Job& job, std::size_t position) noexcept;
  void end(Job& job, const Ending& ending) noexcept;
  void end(std::uint64_t id, Status failure) noexcept;

  kv::PagePool& pool_;
  Settings settings_;
  const std::size_t budget_tokens_;
  CostModel cost_;
  RunQueue queue_;
  ChunkSizer sizer_;
  Speculator speculator_;
  std::unordered_map<std::uint64_t, Subscriber> subscribers_;
  std::set<std::pair<Time, std::uint64_t>> deadlines_;
  std::unordered_map<std::string_view, std::weak_ptr<Job>> mergeable_;  // By merge key.
  std::vector<Job*> batch_;  // The jobs of this step, and their items.
  std::vector<Item> items_;
  StepShape shape_;
  std::optional<Time> wake_time_;
  Counts counts_;
};

}  // namespace drywood::scheduler
