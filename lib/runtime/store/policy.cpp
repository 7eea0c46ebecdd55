#include "store/policy.hpp"

#include <cmath>

#include "kv/prefix_index.hpp"

namespace drywood::store {
namespace {

constexpr Time measurement_life = 10'000;
// Against a link this much faster than computing, a race gains under a fifth, and takes the CPU.
constexpr double clear_lead = 4;
// The share of a prompt's time that is staked on a store that has delivered nothing yet.
constexpr double stake = 0.04;

// Pages come in bursts, so their time is the mean of many.
constexpr std::size_t page_samples = 32;

}  // namespace

void Link::saw_round_trip(Time elapsed, Time now) noexcept {
  // Connecting and stalls make single trips slow, but nothing makes one fast by chance.
  const Time before = round_trip_.value_or(elapsed);
  round_trip_ = std::min(elapsed, before + (elapsed - before) / 4);
  measured_at_ = now;
}

void Link::saw_page(Time elapsed, Time now) noexcept {
  pages_ = std::min(pages_ + 1, page_samples);
  page_ += (std::max(elapsed, 0.0) - page_) / static_cast<double>(pages_);
  measured_at_ = now;
}

std::optional<Time> Link::predict(std::size_t round_trips, std::size_t pages) const noexcept {
  if (!round_trip_) return std::nullopt;
  return static_cast<double>(round_trips) * *round_trip_ + static_cast<double>(pages) * page_;
}

bool Link::may_deliver_within(Time time, Time now) const noexcept {
  return now - measured_at_ > measurement_life || predict(2, 1).value_or(0) <= time;
}

// Beyond the stake, waiting is paid for by pages that have arrived. So a prediction that proves
// wrong, or a link that stalls, costs no more than the stake.
Time time_to_wait(const Outlook& outlook) noexcept {
  Time allowed = outlook.least_wait;
  if (outlook.fetch.value_or(0) * clear_lead <= outlook.coming) {
    allowed = std::max(allowed, stake * outlook.prompt + outlook.arrived / clear_lead);
  }
  return std::max(allowed - outlook.waited, 0.0);
}

std::size_t meeting_point(std::size_t position, std::size_t front, Time compute,
                          Time fetch) noexcept {
  const double share = fetch > 0 ? fetch / (fetch + compute) : 1;
  const double reached = static_cast<double>(position) / kv::page_tokens;
  const auto block =
      std::lround(reached + share * std::max(static_cast<double>(front) - reached, 0.0));
  return std::max(static_cast<std::size_t>(block), position / kv::page_tokens + 1) *
         kv::page_tokens;
}

}  // namespace drywood::store
