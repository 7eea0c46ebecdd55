// Writes pages to one store on a background thread.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <set>
#include <thread>

#include "kv/page_pool.hpp"
#include "store/page_format.hpp"
#include "store/transfer_context.hpp"
#include "store/weight_verifier.hpp"

namespace drywood::store {

/// An offered page waits in the backlog as an id, with its bytes in the prefix cache, and is copied
/// when the queue has room. So a slow store takes bounded memory, and misses only pages that are
/// evicted meanwhile. A page is written once the verifier approves it, provided that it still
/// matches the checksum that it had when it was offered.
class PageWriter {
 public:
  /// `context` and `verifier` must outlive the writer.
  PageWriter(std::shared_ptr<KvStore> store, TransferContext& context, WeightVerifier& verifier,
             std::size_t max_backlog);
  PageWriter(const PageWriter&) = delete;
  PageWriter& operator=(const PageWriter&) = delete;
  /// Drops the pages that have not been written.
  ~PageWriter();

  /// The pool must not change during these two calls. `copy_from` moves pages from the backlog to
  /// the queue.
  void offer(const kv::PagePool& pool, const PageId& id);
  void copy_from(const kv::PagePool& pool);

  /// Marks the stored value under this name as bad, so that the page is written even though the
  /// name exists.
  void distrust(std::string name);
  /// Distrusts the page's value, and has `copy_from` offer the page if the pool has it already.
  void replace(const PageId& id);

  /// Drops the pages in the backlog and the queue.
  void discard() noexcept;

  /// Whether `copy_from` has work.
  bool needs_copies() const noexcept;
  /// The number of pages that were offered and have been neither written nor dropped.
  std::size_t pending() const noexcept;
  /// Throws if pages were lost to a failure of the store since the last call, or if `late` is set
  /// and pages are pending.
  void check_written(bool late);

 private:
  struct Offer {
    PageId id;
    std::uint64_t checksum;  // The pool's checksum of the page.
    WeightVerifier::Stamp stamp;
  };
  struct CopiedPage {
    Offer offer;
    std::string name;
    std::vector<std::byte> value;
  };

  bool add_to_backlog(const kv::PagePool& pool, const PageId& id);
  bool has_room() const noexcept { return queue_.size() + in_flight_ < context_.queue_pages; }
  void run() noexcept;
  void write_batch(std::size_t& settled);
  void note_failure(const Status& failure, std::size_t settled) noexcept;

  const std::shared_ptr<KvStore> store_;
  TransferContext& context_;
  WeightVerifier& verifier_;
  const std::size_t max_backlog_;
  std::stop_source stop_;

  mutable std::mutex mutex_;
  std::condition_variable queued_;
  std::deque<PageId> bad_values_;  // Passed to `replace` since the last `copy_from`.
  std::deque<Offer> backlog_;
  std::deque<CopiedPage> queue_;
  std::size_t in_flight_ = 0;  // Taken from the queue, and being written.
  std::set<std::string> distrusted_;
  Backoff backoff_;
  Status last_failure_;
  bool unreported_ = false;

  std::thread thread_;
};

}  // namespace drywood::store
