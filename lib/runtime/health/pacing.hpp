// Decides when to pause for cooling and when to run checks. Nothing here reads a clock, so tests
// can simulate all of it.
#pragma once

#include <optional>

#include "base/clock.hpp"
#include "drywood/health.hpp"

namespace drywood::health {

/// The temperature in °C at which a Raspberry Pi starts to throttle.
constexpr double throttling_temperature = 80;

/// A proportional-integral controller for the duty cycle, which holds the temperature just under a
/// limit. Its integral is clamped against windup, so that the temperature nears the limit from
/// below.
class DutyController {
 public:
  explicit DutyController(double limit) noexcept : limit_(limit) {}

  /// If the temperature is unknown, the duty stays as it is for some seconds, and then returns to
  /// 1.
  void observe(Time now, std::optional<double> temperature) noexcept;
  void worked(Time time) noexcept { busy_ += time; }
  double duty() const noexcept { return duty_; }

 private:
  double limit_;
  std::optional<Time> last_;  // When the temperature was last known.
  Time busy_ = 0;             // The time spent working since then.
  double smoothed_ = 0;
  double load_ = 0;
  double integral_ = 0;
  double duty_ = 1;
};

/// Adds a pause after work, so that work takes only the duty's share of the time. Idle time counts
/// as a pause.
class DutyCycle {
 public:
  void worked(Time start, Time end, double duty) noexcept;
  /// When the pause ends. The duty may have changed since the work was done.
  Time rest_until(double duty) const noexcept;

 private:
  Time busy_ = 0;  // Work that has not yet been followed by its pause.
  Time end_ = 0;
};

/// A token bucket that gives a check a share of the time that steps take, so that an idle engine
/// checks nothing.
class TimeBudget {
 public:
  void earn(Time share) noexcept { balance_ += share; }
  bool covers(Time cost) const noexcept { return balance_ > cost; }
  void spend(Time cost) noexcept { balance_ -= cost; }
  /// Caps the savings, which would otherwise be spent in a burst.
  void keep_at_most(Time most) noexcept { balance_ = balance_ < most ? balance_ : most; }
  /// Caps the debt, which would otherwise keep the check from running.
  void owe_at_most(Time most) noexcept { balance_ = balance_ > -most ? balance_ : -most; }

 private:
  Time balance_ = 0;
};

/// The factor on the audit's share of time, which is raised while the machine is hot, throttled or
/// short of power.
double audit_boost(const SensorReading& reading) noexcept;

}  // namespace drywood::health
