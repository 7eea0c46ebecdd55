// Reads pages from stores and checks them, on one thread for each store.
#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <thread>

#include "kv/missing_pages.hpp"
#include "store/page_format.hpp"
#include "store/transfer_context.hpp"

namespace drywood::store {

struct FetchProgress {
  bool over = false;
  std::size_t arrived = 0;             ///< The pages that have arrived.
  std::size_t coming = 0;              ///< Pages that may still arrive.
  std::size_t end = SIZE_MAX;          ///< The current tier has nothing from this position on.
  bool last_tier = false;              ///< The current tier is the last one.
  std::optional<std::size_t> front{};  ///< The position at which its latest page starts.
  /// The mean time between its pages, or the time since the last one if that is longer.
  Time page = 0;
  /// The time until all have arrived, if the link was measured.
  std::optional<Time> expected{};

  /// How many tokens from `first` on the arrived and coming pages cover. With several groups of
  /// layers, the same tokens take several pages.
  std::size_t covered_tokens(std::size_t first) const noexcept {
    return std::min((arrived + coming) * kv::page_tokens, end - first);
  }
};

/// The state of one prompt's fetch, which tries the tiers in turn. Only the fetcher uses its
/// members.
struct Fetch {
  Fetch(kv::MissingPages missing, Time limit) : list(std::move(missing)), time_limit(limit) {}

  kv::MissingPages list;  ///< Only the current tier's thread uses it.
  const Time time_limit;
  std::stop_source stop;
  // The fetcher's lock guards the rest.
  std::size_t tier = 0;
  std::size_t round_trips = 0;  ///< The round trips that remain before the next page.
  FetchProgress progress;
};

/// A page that has passed its checks.
struct FetchedPage {
  PageId id;
  std::vector<std::byte> bytes;
  std::size_t tier;
};

/// It is thread-safe, and no call blocks on a store.
class PageFetcher {
 public:
  /// Called, with no lock held, when a tier has listed a value but cannot deliver it intact.
  using OnBadValue = std::function<void(std::size_t tier, const PageId& id)>;

  /// `context` must outlive the fetcher.
  PageFetcher(std::span<const std::shared_ptr<KvStore>> stores, TransferContext& context,
              OnBadValue on_bad_value);
  PageFetcher(const PageFetcher&) = delete;
  PageFetcher& operator=(const PageFetcher&) = delete;
  /// Every fetch must have been cancelled.
  ~PageFetcher();

  /// Asks the tiers in turn, skipping those whose first page would take longer than `time_limit`.
  /// Returns null if no tier is left, or if the prompt lacks nothing.
  std::shared_ptr<Fetch> start(kv::MissingPages list, Time time_limit);
  void cancel(Fetch& fetch) noexcept;

  /// Every page that this counts as arrived has been returned by `take`, or will be by its next
  /// call.
  FetchProgress progress(const Fetch& fetch) const noexcept;
  /// Whether no tier has been measured yet.
  bool untried() const noexcept;

  /// The pages that have arrived since the last call.
  std::list<FetchedPage> take() noexcept;

 private:
  struct Tier {
    std::shared_ptr<KvStore> store;
    std::deque<std::shared_ptr<Fetch>> queue{};
    LinkStats link{};
    Backoff backoff{};
    std::optional<Time> silent_since{};  // During a call to the store, when it last answered.
    std::thread thread{};
  };
  using Lock = std::unique_lock<std::mutex>;

  void close() noexcept;
  void run(std::size_t number) noexcept;
  bool assign_to_tier(const std::shared_ptr<Fetch>& fetch, std::size_t first_tier);
  std::vector<std::size_t> look_up(Tier& tier, Fetch& fetch);
  void download(Tier& tier, Fetch& fetch, std::span<const std::size_t> entries);
  void deliver(Tier& tier, Fetch& fetch, std::size_t entry, std::span<const std::byte> page);
  void record_outcome(Tier& tier, const Fetch& fetch, Status status) noexcept;

  TransferContext& context_;
  const OnBadValue on_bad_value_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Tier> tiers_;
  std::list<FetchedPage> arrivals_;
  bool closing_ = false;
};

}  // namespace drywood::store
