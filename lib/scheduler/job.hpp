// One computation, and the callers who wait for it.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "kv/page_sequence.hpp"
#include "scheduler/work.hpp"

namespace drywood::scheduler {

struct Job;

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
  std::vector<Token> tokens;  ///< The prompt and the outputs.
  std::size_t max_size = 0;   ///< The most that the sequence will hold.
  std::optional<kv::PageSequence> sequence;
  std::optional<Sampler> sampler;

  // While it runs.
  JobQueue::node_type queue_node;    ///< Kept, so that preemption cannot fail.
  std::optional<Hash128> next_page;  ///< The key of the page that its prefill is about to fill.
  std::size_t chunk = 0;             ///< Its tokens in this step.
  std::size_t passed_over = 0;       ///< Steps since its prefill last went first.
  std::optional<Result<Output>> chosen;
};

}  // namespace drywood::scheduler
