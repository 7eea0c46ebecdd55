// Reads pages from stores and checks them, on one thread for each store.
#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <thread>

#include "store/shared.hpp"
#include "store/wish_list.hpp"

namespace drywood::store {

struct FetchProgress {
  bool over = false;
  std::size_t arrived = 0;             ///< Pages.
  std::size_t coming = 0;              ///< Pages that may still arrive.
  std::size_t end_block = SIZE_MAX;    ///< The store that is sending has nothing from here on.
  bool last_tier = false;              ///< No other store comes after that one.
  std::optional<std::size_t> front{};  ///< The block of the latest page from that store.
  Time page = 0;  ///< Between its pages: the mean, or its present silence if that is longer.
  std::optional<Time> expected{};  ///< Until all have come, if the link was measured.
};

/// One prompt's way through the tiers. Only the fetcher looks inside.
struct Fetch {
  Fetch(WishList wishes, Time limit) : list(std::move(wishes)), worth(limit) {}

  WishList list;  ///< For the thread of the tier that has the fetch.
  const Time worth;
  std::stop_source stop;
  // Under the fetcher's lock.
  std::size_t tier = 0;
  std::size_t round_trips = 0;  ///< Before the next page.
  FetchProgress progress;
};

/// A page that has passed its checks.
struct Arrival {
  PageId id;
  std::vector<std::byte> bytes;
  std::size_t tier;
};

/// Safe to share between threads, and no call waits for a store.
class PageFetcher {
 public:
  /// Hears, with no lock held, of a value that a tier claimed and could not deliver whole.
  using OnBadValue = std::function<void(std::size_t tier, const PageId& id)>;

  /// `shared` must outlive the fetcher.
  PageFetcher(std::span<const std::shared_ptr<KvStore>> stores, Shared& shared,
              OnBadValue on_bad_value);
  PageFetcher(const PageFetcher&) = delete;
  PageFetcher& operator=(const PageFetcher&) = delete;
  /// Every fetch must have been cancelled.
  ~PageFetcher();

  /// Asks the tiers in turn, but none whose first page would take longer than `worth`.
  /// Null if that leaves none, or the prompt lacks nothing.
  std::shared_ptr<Fetch> start(WishList list, Time worth);
  void cancel(Fetch& fetch) noexcept;

  /// The pages that it counts are in `take`'s queue, or were.
  FetchProgress progress(const Fetch& fetch) const noexcept;
  /// Whether every tier has yet to be measured.
  bool untried() const noexcept;

  /// The pages that have arrived since the last call.
  std::list<Arrival> take() noexcept;

 private:
  struct Tier {
    std::shared_ptr<KvStore> store;
    std::deque<std::shared_ptr<Fetch>> queue{};
    Link link{};
    Backoff backoff{};
    std::optional<Time> silent_since{};  // Within a call.
    std::thread thread{};
  };
  using Lock = std::unique_lock<std::mutex>;

  void close() noexcept;
  void run(std::size_t number) noexcept;
  bool pass_on(const std::shared_ptr<Fetch>& fetch, std::size_t first_tier);
  std::vector<std::size_t> look_up(Tier& tier, Fetch& fetch);
  void download(Tier& tier, Fetch& fetch, std::span<const std::size_t> entries);
  void deliver(Tier& tier, Fetch& fetch, std::size_t entry, std::span<const std::byte> page);
  void conclude(Tier& tier, const Fetch& fetch, Status status) noexcept;

  Shared& shared_;
  const OnBadValue on_bad_value_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Tier> tiers_;
  std::list<Arrival> arrivals_;
  bool closing_ = false;
};

}  // namespace drywood::store
