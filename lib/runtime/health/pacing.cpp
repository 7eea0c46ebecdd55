#include "health/pacing.hpp"

#include <algorithm>
#include <utility>

namespace drywood::health {
namespace {

// The setpoint is this far under the limit, in °C, which leaves room for sensor noise and for the
// heat of one step.
constexpr double headroom = 2;
// The proportional gain: the duty for each degree under the setpoint.
constexpr double gain = 0.06;
constexpr Time integral_time = 15'000;
constexpr Time smoothing_time = 500;
// The integral may exceed the load of the last seconds by only this much, because a board that is
// cool under a light load may still overheat under a full one.
constexpr double load_margin = 0.05;
constexpr Time load_time = 5000;
// A longer gap between readings means that the engine was idle, so the integral ignores the excess.
constexpr Time longest_interval = 5000;
constexpr Time max_sensor_outage = 10'000;
// The duty never falls below this, so that requests finish even if the limit cannot be held.
constexpr double least_duty = 0.05;

// Short steps run back to back for this long and share one pause, because workers spin briefly
// after each step and sleeps overshoot.
constexpr Time least_burst = 20;

Time rest_for(Time work, double duty) noexcept { return work * (1 / duty - 1); }

}  // namespace

void DutyController::observe(Time now, std::optional<double> temperature) noexcept {
  if (!temperature) {
    if (last_ && now - *last_ > max_sensor_outage) *this = DutyController(limit_);
    return;
  }
  const Time gap = now - last_.value_or(now);
  smoothed_ =
      last_ ? smoothed_ + (*temperature - smoothed_) * gap / (gap + smoothing_time) : *temperature;
  last_ = now;
  load_ = (load_ * load_time + std::exchange(busy_, 0)) / (load_time + gap);
  const double proportional = gain * (limit_ - headroom - smoothed_);
  integral_ += proportional * std::min(gap, longest_interval) / integral_time;
  integral_ = std::clamp(integral_, 0.0,
                         std::clamp(std::min(1 - proportional, load_ + load_margin), 0.0, 1.0));
  duty_ = std::clamp(integral_ + proportional, least_duty, 1.0);
}

void DutyCycle::worked(Time start, Time end, double duty) noexcept {
  const Time owed = rest_for(busy_, duty);
  const Time rested = std::max(start - end_, 0.0);
  busy_ = (rested < owed ? busy_ * (1 - rested / owed) : 0) + (end - start);
  end_ = end;
}

Time DutyCycle::rest_until(double duty) const noexcept {
  return end_ + (busy_ < least_burst ? 0 : rest_for(busy_, duty));
}

double audit_boost(const SensorReading& reading) noexcept {
  const bool strained = reading.temperature.value_or(0) >= throttling_temperature ||
                        reading.under_voltage.value_or(false) || reading.throttled.value_or(false);
  return strained ? 5 : 1;
}

}  // namespace drywood::health
