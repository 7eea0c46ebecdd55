// Moves pages between a pool and the tiers of stores under it.
#pragma once

#include <deque>
#include <set>

#include "kv/page_sequence.hpp"
#include "store/page_fetcher.hpp"
#include "store/page_writer.hpp"

namespace drywood::store {

/// Whether the pages that the tokens from `position` on have read still match their checksums.
/// Those that have left a window are looked up in the prefix cache. Requires that the full pages
/// are published.
bool sources_intact(const kv::PagePool& pool, const Hash128& root, const kv::PageSequence& sequence,
                    std::size_t position) noexcept;

/// Only `await_writes` waits for a store. It, `check_written`, `found_damage` and `stats` are for
/// any thread, and the rest for whichever thread may use the pool.
class TransferManager {
 public:
  enum class Writes { done, need_copies, under_way };

  /// The pool and the weights must outlive the transfers. `wake` asks for a call of `exchange`.
  TransferManager(kv::PagePool& pool, const DwFile& weights, const StoreOptions& options,
                  std::function<void()> wake, LogSink log);

  /// Starts to fetch what `sequence` lacks of `prompt`, as `PageFetcher::start` does. Cancel the
  /// fetch before the transfers goes.
  std::shared_ptr<Fetch> fetch(const Hash128& root, const kv::PageSequence& sequence,
                               std::span<const Token> prompt, Time worth);
  PageFetcher& fetcher() noexcept { return fetcher_; }

  /// Has the published pages from the one that holds `position` on written to every tier.
  /// Call it as soon as they have been computed.
  void offer(const Hash128& root, const kv::PageSequence& sequence, std::size_t position) noexcept;

  /// Enters the pages that have arrived in the prefix cache, and copies pages out for writing.
  void exchange() noexcept;

  /// Whether the weights or a page failed their checksums. No page is written until the pool has
  /// been purged.
  bool found_damage() const noexcept { return verifier_.found_damage(); }

  /// Waits while writes are under way, and no longer than `deadline`.
  Writes await_writes(SteadyClock::time_point deadline) noexcept;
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
  WeightVerifier verifier_;
  std::deque<PageWriter> writers_;  // For each tier; none if nothing is to be written.
  PageFetcher fetcher_;

  // After a fault, any page that was computed or fetched before it may be wrong in the stores.
  // Such a suspect is not fetched, and replaces the stored value when it is computed again.
  std::deque<Hash128> seen_;
  std::set<Hash128> suspects_;
  std::uint64_t purges_ = 0;
};

}  // namespace drywood::store
