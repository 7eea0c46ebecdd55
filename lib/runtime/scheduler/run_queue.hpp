// Admission and preemption: decides which jobs run and which wait.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "scheduler/job.hpp"

namespace drywood::scheduler {

/// A higher priority always goes first. Within a priority, the next slot goes to the tenant with
/// the fewest running jobs, and a tenant that runs two more than a waiting tenant has one
/// preempted. Groups of tenants share slots by the same rule, before their members do. One tenant's
/// jobs start strictly by rank, so small jobs never starve a large one. When pages run out, the
/// last running job is preempted. Any job fits the pool alone, so the first one always makes
/// progress.
class RunQueue {
 public:
  /// Both must outlive the queue.
  RunQueue(kv::PagePool& pool, const Settings& settings);

  /// The job waits, under its rank, until it is admitted. It must live until it is removed.
  void add(Job& job);
  /// Checkpoints the job's memory in the prefix cache and releases it. Does nothing for a job that
  /// was never added.
  void remove(Job& job) noexcept;
  /// Takes the job out as `remove` does, but so that `add` can bring it back.
  void pause(Job& job) noexcept;
  void rerank(Job& job, Rank rank) noexcept;
  bool empty() const noexcept { return tenants_.empty(); }

  /// The next waiting job for which a slot is free or can be freed by preemption, or null.
  Job* candidate() const noexcept;
  /// Starts the candidate, which has been allocated, if its tokens fit. It preempts jobs that must
  /// yield to it as needed.
  bool admit(Job& job) noexcept;

  /// Advances a job in prefill by whatever the prefix cache now holds.
  void restore_prefix(Job& job) noexcept;

  /// Reserves each running job's chunk, preempting from the last job up when pages run out.
  void reserve_chunks() noexcept;

  /// After a chunk has been computed, checkpoints it for other jobs and slides the job's windows.
  void computed(Job& job) noexcept;

  /// Ordered by priority, and then round-robin over the groups of tenants.
  std::span<Job* const> running() const noexcept { return running_; }
  std::uint64_t preemptions() const noexcept { return preemptions_; }
  std::uint64_t cached_tokens() const noexcept { return cached_tokens_; }

 private:
  Job* victim_for(const Job& job) const noexcept;
  bool fits(const Job& job) const noexcept;
  bool could_fit(const Job& job) const noexcept;
  void order_running() noexcept;
  void stop_running(Job& job) noexcept;
  void requeue(Job& job) noexcept;
  void preempt(Job& job) noexcept;

  kv::PagePool& pool_;
  const Settings& settings_;
  std::map<std::string, TenantQueue, std::less<>> tenants_;  // With a job, by `tenant_share`.
  std::map<std::string, std::shared_ptr<FairShare>, std::less<>> groups_;
  std::uint64_t events_ = 0;
  std::vector<Job*> running_;
  std::uint64_t preemptions_ = 0;
  std::uint64_t cached_tokens_ = 0;
};

}  // namespace drywood::scheduler
