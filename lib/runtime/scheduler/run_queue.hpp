// Which jobs run and which wait, and who gets the pages.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "scheduler/job.hpp"

namespace drywood::scheduler {

/// A higher priority always goes first. Within a priority, the next place goes to the tenant that
/// has the fewest, and a tenant that has two more than another must give one up. Groups of tenants
/// share in the same way, before their members do. A tenant's own jobs start strictly by rank, so a
/// large one is never overtaken by a stream of small ones. When pages run out they are taken from
/// the last running job, and any job fits the pool alone, so the first always makes progress.
class RunQueue {
 public:
  /// Both must outlive the roster.
  RunQueue(kv::PagePool& pool, const Settings& settings);

  /// The job waits, under its rank, until it is admitted. It must live until it is removed.
  void add(Job& job);
  /// Its pages go to the prefix cache. Does nothing for a job that was never added.
  void remove(Job& job) noexcept;
  void rerank(Job& job, Rank rank) noexcept;

  /// The waiting job whose turn it is, among those for which there is a place to have or to take.
  Job* candidate() const noexcept;
  /// Starts the equipped candidate if its tokens fit, preempting those that yield to it as needed.
  bool admit(Job& job) noexcept;

  /// Takes what the prefix cache holds now for a job in prefill.
  void catch_up(Job& job) noexcept;

  /// Reserves each running job's chunk, preempting from the last job up when pages run out.
  void reserve_chunks() noexcept;

  /// Accounts for a chunk that was computed, offers its pages to other jobs, and gives back those
  /// that have left a window.
  void computed(Job& job) noexcept;

  /// By priority; then each group's first, each group's second, and so on.
  std::span<Job* const> running() const noexcept { return running_; }
  std::uint64_t preemptions() const noexcept { return preemptions_; }
  std::uint64_t cached_tokens() const noexcept { return cached_tokens_; }

 private:
  Job* victim_for(const Job& job) const noexcept;
  bool fits(const Job& job) const noexcept;
  bool could_fit(const Job& job) const noexcept;
  void order_running() noexcept;
  void stop_running(Job& job) noexcept;
  void preempt(Job& job) noexcept;

  kv::PagePool& pool_;
  const Settings& settings_;
  std::map<Hash128, Tenant> tenants_;  // Those that have a job, by `Job::root`.
  std::map<std::string, std::shared_ptr<Share>, std::less<>> groups_;
  std::uint64_t events_ = 0;
  std::vector<Job*> running_;
  std::uint64_t preemptions_ = 0;
  std::uint64_t cached_tokens_ = 0;
};

}  // namespace drywood::scheduler
