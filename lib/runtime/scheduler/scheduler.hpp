// Continuous batching: decides what runs in each step. It knows nothing of models, clocks, threads
// or text.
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
  kv::SequenceMemory* sequence = nullptr;
  std::span<const Token> tokens{};
  std::size_t logits = 0;            ///< How many of the last tokens need logits.
  const Adapter* adapter = nullptr;  ///< The job's, which may be empty.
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

/// Corruption that the checks found in the weights or the pages. Any job and any cached page may
/// depend on it.
struct Damage {
  bool found = false;
  Status repair{};  ///< An error if it could not be repaired.
};

/// A job ends at this many faults with no progress between them.
constexpr std::size_t max_faults = 5;

/// A step consists of `plan`, `draft`, a forward pass that commits the `items`, `sample`,
/// `complete`, any checks (which set `Job::check` in the `batch`), and `release`. If the forward
/// pass fails, `fail_step` replaces the rest. Requests are added and removed between steps. The
/// cost of a step grows with the number of tenants but not of waiting jobs, and a step that only
/// decodes allocates nothing, unless for a constraint or for `top_logprobs`. It is not thread-safe.
class Scheduler {
 public:
  /// The pool must outlive the scheduler, and nothing else may hold its pages during a step.
  Scheduler(kv::PagePool& pool, const Settings& settings);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  /// Any failure is reported to the listener, perhaps before this returns. A request that is merged
  /// into a running job first receives the outputs that it missed.
  void add(const Caller& caller, RequestParams params) noexcept;
  /// The request's listener gets no more calls. An unknown id is ignored.
  void remove(std::uint64_t id) noexcept;

  /// Pauses and resumes jobs. With `news`, it first asks every listener whether it is paused.
  void update_pauses(bool news) noexcept;

  /// No job runs or waits to, though some may be paused.
  bool idle() const noexcept { return queue_.empty(); }

  /// Ends the callers whose deadlines have passed, as `plan` does.
  void expire(Time now) noexcept;
  /// Chooses the next step. Returns false if there is no work, or if every running job waits for a
  /// store.
  bool plan(Time now) noexcept;
  /// If jobs wait for a store or are paused: when to plan again, unless pages arrive earlier.
  std::optional<Time> wake_time() const noexcept { return wake_time_; }
  /// Adds draft tokens to a step that only decodes, and returns the time that the drafters took.
  /// Like `sample`, it calls no listener and does not change `counts`.
  Time draft() noexcept;
  std::span<const Item> items() const noexcept { return items_; }
  std::size_t max_logit_rows() const noexcept { return scheduler::max_logit_rows(settings_); }
  /// Chooses tokens from the rows of logits that the items asked for.
  void sample(std::span<const float> logits) noexcept;
  /// Adds the tokens to their jobs. `elapsed` is the time of the forward pass and the sampling.
  void complete(Time elapsed) noexcept;
  std::span<Job* const> batch() const noexcept { return batch_; }
  /// Passes the step's outputs to the listeners and checkpoints its memory. After a fault it
  /// instead discards whatever may be affected, which is then computed again.
  void release(const Damage& damage = {}) noexcept;
  /// Ends the jobs that were in the step.
  void fail_step(Status failure) noexcept;

  /// The most tokens that a job may hold, so that it fits the pool alone. Any thread may call this.
  std::size_t budget_tokens() const noexcept { return budget_tokens_; }

  Counts counts() const noexcept;
  std::span<Job* const> running() const noexcept { return queue_.running(); }

 private:
  void subscribe(const Caller& caller, RequestParams params);
  void admit(Time now) noexcept;
  void refuse_if_too_slow(Job& job, Time now) noexcept;
  void update_loads(Time now) noexcept;
  void update_load(Job& job, Time now) noexcept;
  void list_items() noexcept;
  void accept(Job& job, const Output& output);
  void release_outputs(Job& job) noexcept;
  void restart_all(const Damage& damage) noexcept;
  void stop_merging(Job& job) noexcept;
  void recompute_from(Job& job, std::size_t position) noexcept;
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
  bool pauses_changed_ = false;
  Counts counts_;
};

}  // namespace drywood::scheduler
