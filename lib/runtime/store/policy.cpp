#include "store/policy.hpp"

#include <cmath>

#include "kv/prefix_index.hpp"

namespace drywood::store {
namespace {

constexpr Time measurement_life = 10'000;
// If fetching is this many times faster than computing, the prompt just waits: computing as well
// would save under a fifth of the time, and would occupy the CPU.
constexpr double min_speedup = 4;
// The share of a prompt's compute time that it waits for a store that has delivered nothing yet.
constexpr double speculative_wait = 0.04;

// Pages come in bursts, so their time is the mean of many.
constexpr std::size_t page_samples = 32;

}  // namespace

void LinkStats::record_round_trip(Time elapsed, Time now) noexcept {
  // Connecting and stalls make single round trips slow, but nothing makes one fast by chance. So
  // the estimate falls at once and rises slowly.
  const Time before = round_trip_.value_or(elapsed);
  round_trip_ = std::min(elapsed, before + (elapsed - before) / 4);
  measured_at_ = now;
}

void LinkStats::record_page(Time elapsed, Time now) noexcept {
  pages_ = std::min(pages_ + 1, page_samples);
  page_ += (std::max(elapsed, 0.0) - page_) / static_cast<double>(pages_);
  measured_at_ = now;
}

std::optional<Time> LinkStats::predict(std::size_t round_trips, std::size_t pages) const noexcept {
  if (!round_trip_) return std::nullopt;
  return static_cast<double>(round_trips) * *round_trip_ + static_cast<double>(pages) * page_;
}

bool LinkStats::may_deliver_within(Time time, Time now) const noexcept {
  return now - measured_at_ > measurement_life || predict(2, 1).value_or(0) <= time;
}

// Any wait beyond `speculative_wait` must be earned by pages that have arrived. So a wrong
// prediction or a stalled link loses at most that share of the prompt's time.
Time time_to_wait(const FetchEstimate& estimate) noexcept {
  Time allowed = estimate.least_wait;
  if (estimate.fetch.value_or(0) * min_speedup <= estimate.coming) {
    allowed =
        std::max(allowed, speculative_wait * estimate.prompt + estimate.arrived / min_speedup);
  }
  return std::max(allowed - estimate.waited, 0.0);
}

std::size_t meeting_point(std::size_t position, std::size_t front, Time compute,
                          Time fetch) noexcept {
  const double share = fetch > 0 ? fetch / (fetch + compute) : 1;
  const double reached = static_cast<double>(position) / kv::page_tokens;
  const auto block = std::lround(
      reached + share * std::max(static_cast<double>(front) / kv::page_tokens - reached, 0.0));
  return std::max(static_cast<std::size_t>(block), position / kv::page_tokens + 1) *
         kv::page_tokens;
}

}  // namespace drywood::store
