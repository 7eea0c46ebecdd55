// Moves pages between a pool and the tiers of stores under it.
#pragma once

#include <deque>
#include <set>

#include "kv/page_sequence.hpp"
#include "store/page_fetcher.hpp"
#include "store/page_writer.hpp"

namespace drywood::store {

/// Only `await_writes` waits for a store. It, `check_written` and `stats` are for any thread, and
/// the rest for whichever thread may use the pool.
class Mover {
 public:
  enum class Writes { done, need_copies, under_way };

  /// The pool must outlive the mover. `wake` asks for a call of `exchange`.
  Mover(kv::PagePool& pool, const StoreOptions& options, std::function<void()> wake, LogSink log);

  /// Starts to fetch what `sequence` lacks of `prompt`, as `PageFetcher::start` does. Cancel the
  /// fetch before the mover goes.
  std::shared_ptr<Fetch> fetch(const Hash128& root, const kv::PageSequence& sequence,
                               std::span<const Token> prompt, Time worth);
  PageFetcher& fetcher() noexcept { return fetcher_; }

  /// Has the published pages from the one that holds `position` on written to every tier.
  void offer(const Hash128& root, const kv::PageSequence& sequence, std::size_t position) noexcept;

  /// Enters the pages that have arrived in the prefix cache, and copies pages out for writing.
  void exchange() noexcept;

  /// Waits while writes are under way, and no longer than `deadline`.
  Writes await_writes(Clock::time_point deadline) noexcept;
  /// As in `PageWriter`, for every tier.
  void check_written(bool late);

  StoreStats stats() const noexcept;

 private:
  void offer(const PageId& id, const Arrival* source);
  void notice_faults();
  Writes writes() const noexcept;

  kv::PagePool& pool_;
  std::mutex mutex_;
  std::condition_variable progressed_;
  Shared shared_;
  std::deque<PageWriter> writers_;  // For each tier; none if nothing is to be written.
  PageFetcher fetcher_;

  // After a fault of this machine, what it has published may be wrong. It must not come back.
  std::deque<Hash128> computed_;
  std::set<Hash128> suspects_;
  std::uint64_t purges_ = 0;
};

}  // namespace drywood::store
