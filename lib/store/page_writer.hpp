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

namespace drywood::store {

/// A page waits in the backlog as an id, while its bytes stay in the prefix cache, and is copied
/// when the queue has room. So a slow store takes bounded memory, and loses only evicted pages.
class PageWriter {
 public:
  /// `shared` must outlive the writer.
  PageWriter(std::shared_ptr<KvStore> store, Shared& shared, std::size_t max_backlog);
  PageWriter(const PageWriter&) = delete;
  PageWriter& operator=(const PageWriter&) = delete;
  /// Gives up what is unwritten.
  ~PageWriter();

  void offer(const PageId& id);
  /// Fills the queue from the backlog. Nothing may change the pool meanwhile.
  void copy_from(const kv::PagePool& pool);

  /// The store's value under this name is bad, so its presence is no reason not to write it.
  void distrust(std::string name);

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
  struct Parcel {
    std::string name;
    std::vector<std::byte> value;
  };

  bool has_room() const noexcept { return queue_.size() + in_hand_ < shared_.queue_pages; }
  void run() noexcept;
  void write_batch(std::size_t& settled);
  void note_failure(const Status& failure, std::size_t settled) noexcept;

  const std::shared_ptr<KvStore> store_;
  Shared& shared_;
  const std::size_t max_backlog_;
  std::stop_source stop_;

  mutable std::mutex mutex_;
  std::condition_variable queued_;
  std::deque<PageId> backlog_;
  std::deque<Parcel> queue_;
  std::size_t in_hand_ = 0;  // Taken from the queue, and being written.
  std::set<std::string> distrusted_;
  Backoff backoff_;
  Status last_failure_;
  bool unreported_ = false;

  std::thread thread_;
};

}  // namespace drywood::store
