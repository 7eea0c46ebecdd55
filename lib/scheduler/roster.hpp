// Which jobs run and which wait, and who gets the pages.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "scheduler/job.hpp"

namespace drywood::scheduler {

/// Jobs start strictly by rank, so a large one is never overtaken by a stream of small ones. Pages
/// are taken only from jobs of worse rank, and any job fits the pool alone, so the best-ranked job
/// always gets on.
class Roster {
 public:
  /// Both must outlive the roster.
  Roster(kv::PagePool& pool, const Settings& settings);

  /// The job waits, under its rank, until it is admitted. It must live until it is removed.
  void add(Job& job);
  /// Its pages go to the prefix cache. Does nothing for a job that was never added.
  void remove(Job& job) noexcept;
  void rerank(Job& job, Rank rank) noexcept;

  /// The first waiting job, if there is a place for it or one of lower priority to take.
  Job* candidate() const noexcept;
  /// Starts the equipped candidate if its tokens fit, preempting lower priorities as needed.
  bool admit(Job& job) noexcept;

  /// Takes what the prefix cache holds now for a job in prefill.
  void catch_up(Job& job) noexcept;

  /// Reserves each running job's chunk, preempting from the worst rank up when pages run out.
  void reserve_chunks() noexcept;

  /// Accounts for a chunk that was computed, offers its pages to other jobs, and gives back those
  /// that have left a window.
  void computed(Job& job) noexcept;

  /// By rank.
  std::span<Job* const> running() const noexcept { return running_; }
  std::uint64_t preemptions() const noexcept { return preemptions_; }
  std::uint64_t cached_tokens() const noexcept { return cached_tokens_; }

 private:
  bool last_yields_to(const Job& job) const noexcept;
  bool fits(const Job& job) const noexcept;
  bool could_fit(const Job& job) const noexcept;
  void insert_running(Job& job) noexcept;
  void release_pages(Job& job) const noexcept;
  void preempt_last() noexcept;

  kv::PagePool& pool_;
  const Settings& settings_;
  JobQueue queue_;
  std::vector<Job*> running_;
  std::uint64_t preemptions_ = 0;
  std::uint64_t cached_tokens_ = 0;
};

}  // namespace drywood::scheduler
