// Whether a prompt's pages are fetched, computed, or both at once. It reads no clock.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>

#include "base/clock.hpp"

namespace drywood::store {

/// Keeps calls away from a store that has failed, for twice as long after each failure in a row.
class Backoff {
 public:
  bool resting(Time now) const noexcept { return now < until_; }
  void succeeded() noexcept { pause_ = 0; }
  /// Returns whether this is the first of a row.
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

/// How fast a store has answered of late.
class Link {
 public:
  void saw_round_trip(Time elapsed, Time now) noexcept;
  void saw_page(Time elapsed, Time now) noexcept;

  std::optional<Time> round_trip() const noexcept { return round_trip_; }
  Time page() const noexcept { return page_; }

  /// Nothing if the link was never measured.
  std::optional<Time> predict(std::size_t round_trips, std::size_t pages) const noexcept;

  /// Whether a first page may come within `time`. Old measurements do not count against a link,
  /// or one that has recovered would never be tried again.
  bool may_deliver_within(Time time, Time now) const noexcept;

 private:
  std::optional<Time> round_trip_;
  Time page_ = 0;
  std::size_t pages_ = 0;  // In that mean.
  Time measured_at_ = 0;
};

/// Where a prompt stands while its pages are being fetched.
struct Outlook {
  Time waited = 0;
  Time least_wait = 0;  ///< Granted whatever the rest says.
  // The time that it takes to compute:
  Time prompt = 0;              ///< all that the prompt lacked when the fetch began;
  Time arrived = 0;             ///< the pages that have come;
  Time coming = 0;              ///< and those that may still come.
  std::optional<Time> fetch{};  ///< Until those have come, if that is known.
};

/// How much longer the prompt waits, unless there is news. At 0 it is computed from its start,
/// while its pages go on arriving from its end.
Time time_to_wait(const Outlook& outlook) noexcept;

/// The start of the block at which computing from `position` meets the blocks that arrive downwards
/// from `front`, given each side's time for a page. A step that ends there wastes no page. It is
/// past `position`, so that computing never stands still.
std::size_t meeting_point(std::size_t position, std::size_t front, Time compute,
                          Time fetch) noexcept;

}  // namespace drywood::store
