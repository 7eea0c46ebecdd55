// Whether a prompt's pages are fetched, computed, or both at once. It reads no clock.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>

#include "base/clock.hpp"

namespace drywood::store {

/// Exponential backoff: a store is not called for a while after it fails, twice as long after each
/// consecutive failure.
class Backoff {
 public:
  bool active(Time now) const noexcept { return now < until_; }
  void succeeded() noexcept { pause_ = 0; }
  /// Returns whether this is the first failure since a success.
  bool failed(Time now) noexcept {
    const bool first = pause_ == 0;
    pause_ = std::clamp(2 * pause_, 100.0, 10'000.0);
    until_ = now + pause_;
    return first;
  }

 private:
  Time pause_ = 0;
  Time until_ = 0;
};

/// The recent latency and throughput of a store.
class LinkStats {
 public:
  void record_round_trip(Time elapsed, Time now) noexcept;
  void record_page(Time elapsed, Time now) noexcept;

  std::optional<Time> round_trip() const noexcept { return round_trip_; }
  Time page() const noexcept { return page_; }

  /// Returns nothing if the link was never measured.
  std::optional<Time> predict(std::size_t round_trips, std::size_t pages) const noexcept;

  /// Whether a first page may come within `time`. Old measurements do not count against a link,
  /// or one that has recovered would never be tried again.
  bool may_deliver_within(Time time, Time now) const noexcept;

 private:
  std::optional<Time> round_trip_;
  Time page_ = 0;
  std::size_t pages_ = 0;  // The number of samples in `page_`.
  Time measured_at_ = 0;
};

/// The times from which `time_to_wait` decides, for a prompt whose pages are being fetched.
struct FetchEstimate {
  Time waited = 0;
  Time least_wait = 0;  ///< The prompt always waits at least this long.
  // The time that it takes to compute:
  Time prompt = 0;              ///< all that the prompt lacked when the fetch began;
  Time arrived = 0;             ///< the pages that have come;
  Time coming = 0;              ///< and those that may still come.
  std::optional<Time> fetch{};  ///< The time until those have arrived, if it is known.
};

/// How much longer the prompt should wait, unless pages arrive. At 0 it is computed from its start,
/// while its pages keep arriving from its end.
Time time_to_wait(const FetchEstimate& estimate) noexcept;

/// The page boundary at which computing forwards from `position` will meet the pages that arrive
/// backwards from the position `front`, given each side's time for a page. A step that ends there
/// computes no page that is also fetched. The result is past `position`, so that computing always
/// advances.
std::size_t meeting_point(std::size_t position, std::size_t front, Time compute,
                          Time fetch) noexcept;

}  // namespace drywood::store
