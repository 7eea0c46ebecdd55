// Moves pages between a pool and the tiers of stores under it.
#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <set>

#include "kv/sequence_memory.hpp"
#include "store/page_fetcher.hpp"
#include "store/page_writer.hpp"

namespace drywood::store {

/// Only `await_writes` blocks on a store. Any thread may call it, `check_written`, `found_damage`
/// and `stats`. The rest is for the thread that may use the pool.
class TransferManager {
 public:
  enum class Writes { done, need_copies, under_way };

  /// The pool and the weights must outlive the manager. It calls `wake` when `exchange` has work.
  TransferManager(kv::PagePool& pool, const DwFile& weights, const StoreOptions& options,
                  std::function<void()> wake, LogSink log);

  /// Starts to fetch what `sequence` lacks of `prompt`, as `PageFetcher::start` does. The fetch
  /// must be cancelled before the manager is destroyed.
  std::shared_ptr<Fetch> fetch(const Hash128& root, const kv::SequenceMemory& sequence,
                               std::span<const Token> prompt, Time time_limit);
  PageFetcher& fetcher() noexcept { return fetcher_; }

  /// Reports that the tokens from `position` on have just been computed and checkpointed. Their
  /// pages are written to every tier once the memory that they were computed from has passed a
  /// check. That check may be put off, so the sequence must stay in place until `finish`.
  void offer(const Hash128& root, const kv::SequenceMemory& sequence,
             std::size_t position) noexcept;
  /// Runs the check that was put off, if any. Call it before the sequence releases its memory.
  void finish(const kv::SequenceMemory& sequence) noexcept;
  /// How many such checks have run.
  std::uint64_t source_checks() const noexcept { return source_checks_; }

  /// Enters the pages that have arrived in the prefix cache, and copies pages out for writing.
  void exchange() noexcept;

  /// Whether the weights or a page failed their checksums. No page is written until the pool has
  /// been purged.
  bool found_damage() const noexcept { return verifier_.found_damage(); }

  /// Waits until the writes are done or need a call of `exchange`, but not past `deadline`.
  Writes await_writes(SteadyClock::time_point deadline) noexcept;
  /// Calls `PageWriter::check_written` for every tier, and also fails if damage was found.
  void check_written(bool late);

  StoreStats stats() const noexcept;

 private:
  struct Range {
    Hash128 root;
    std::size_t first;
    std::size_t end;
  };

  void offer(const PageId& id, const FetchedPage* source);
  void notice_faults();
  void check_and_offer(const kv::SequenceMemory& sequence);
  Writes writes() noexcept;

  kv::PagePool& pool_;
  std::mutex mutex_;
  std::condition_variable progressed_;
  TransferContext context_;
  WeightVerifier verifier_;
  std::deque<PageWriter> writers_;  // For each tier; none if nothing is to be written.
  PageFetcher fetcher_;

  // For each sequence, the positions whose pages wait for the check of their sources.
  std::map<const kv::SequenceMemory*, Range> unchecked_;
  std::atomic<bool> has_unchecked_{false};  // Tells `await_writes`, which runs on another thread.
  std::atomic<bool> flush_wanted_{false};   // Asks the next `exchange` to run all those checks.
  std::uint64_t source_checks_ = 0;

  // After a fault, any page that was computed or fetched before it may be wrong in the stores. The
  // keys in `seen_` then become suspects. A suspect is never fetched, and its stored value is
  // overwritten when it is computed again.
  std::deque<Hash128> seen_;
  std::set<Hash128> suspects_;
  std::uint64_t purges_ = 0;
};

}  // namespace drywood::store
