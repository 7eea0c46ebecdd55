// Writes pages to one store, behind the back of the thread that computes them.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <set>
#include <thread>

#include "kv/page_pool.hpp"
#include "store/page_format.hpp"
#include "store/shared.hpp"
#include "store/weight_verifier.hpp"

namespace drywood::store {

/// A page waits in the backlog as an id, while its bytes stay in the prefix cache, and is copied
/// when the queue has room. So a slow store takes bounded memory, and loses only evicted pages.
/// It is written once the verifier approves it, if its bytes are still those that were offered.
class PageWriter {
 public:
  /// `shared` and `verifier` must outlive the writer.
  PageWriter(std::shared_ptr<KvStore> store, Shared& shared, WeightVerifier& verifier,
             std::size_t max_backlog);
  PageWriter(const PageWriter&) = delete;
  PageWriter& operator=(const PageWriter&) = delete;
  /// Gives up what is unwritten.
  ~PageWriter();

  /// Nothing may change the pool during these two. The second fills the queue from the backlog.
  void offer(const kv::PagePool& pool, const PageId& id);
  void copy_from(const kv::PagePool& pool);

  /// The store's value under this name is bad, so its presence is no reason not to write it.
  void distrust(std::string name);
  /// Distrusts the page's value, and has `copy_from` offer the page if the pool has it already.
  void replace(const PageId& id);

  /// Gives up the pages that wait.
  void discard() noexcept;

  /// Whether `copy_from` has work.
  bool hungry() const noexcept;
  /// Pages that were offered, and have been neither written nor given up.
  std::size_t pending() const noexcept;
  /// Fails if a failure of the store has cost pages since the last call, or if it is `late` and
  /// pages are pending.
  void check_written(bool late);

 private:
  struct Offer {
    PageId id;
    std::uint64_t checksum;  // The pool's.
    WeightVerifier::Stamp stamp;
  };
  struct Parcel {
    Offer offer;
    std::string name;
    std::vector<std::byte> value;
  };

  bool add_to_backlog(const kv::PagePool& pool, const PageId& id);
  bool has_room() const noexcept { return queue_.size() + in_hand_ < shared_.queue_pages; }
  void run() noexcept;
  void write_batch(std::size_t& settled);
  void note_failure(const Status& failure, std::size_t settled) noexcept;

  const std::shared_ptr<KvStore> store_;
  Shared& shared_;
  WeightVerifier& verifier_;
  const std::size_t max_backlog_;
  std::stop_source stop_;

  mutable std::mutex mutex_;
  std::condition_variable queued_;
  std::deque<PageId> bad_values_;  // Since the last `copy_from`.
  std::deque<Offer> backlog_;
  std::deque<Parcel> queue_;
  std::size_t in_hand_ = 0;  // Taken from the queue, and being written.
  std::set<std::string> distrusted_;
  Backoff backoff_;
  Status last_failure_;
  bool unreported_ = false;

  std::thread thread_;
};

}  // namespace drywood::store
