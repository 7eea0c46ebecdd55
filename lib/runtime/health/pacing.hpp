// When to rest and when to check. Nothing here reads a clock, so all of it can be simulated.
#pragma once

#include <optional>

#include "base/clock.hpp"
#include "drywood/health.hpp"

namespace drywood::health {

/// Finds the duty that holds a temperature just under a limit: a proportional-integral controller
/// whose integral never exceeds what full duty needs, so that it nears the limit from below.
class Governor {
 public:
  explicit Governor(double limit) noexcept : limit_(limit) {}

  /// An unknown temperature leaves the duty as it is for some seconds, and then lifts it.
  void observe(Time now, std::optional<double> temperature) noexcept;
  void worked(Time time) noexcept { busy_ += time; }
  double duty() const noexcept { return duty_; }

 private:
  double limit_;
  std::optional<Time> last_;  // When the temperature was last known.
  Time busy_ = 0;             // Since then.
  double smoothed_ = 0;
  double load_ = 0;
  double integral_ = 0;
  double duty_ = 1;
};

/// Follows work with the rest that a duty asks for. Time without work counts as rest.
class DutyCycle {
 public:
  void worked(Time start, Time end, double duty) noexcept;
  /// Until when to rest. The duty may have changed since the work.
  Time rest_until(double duty) const noexcept;

 private:
  Time busy_ = 0;  // Work that has not had its rest.
  Time end_ = 0;
};

/// Gives a check a share of the time that steps take, so that an idle engine checks nothing.
class Allowance {
 public:
  void earn(Time share) noexcept { balance_ += share; }
  bool covers(Time price) const noexcept { return balance_ > price; }
  void spend(Time cost) noexcept { balance_ -= cost; }
  /// Gives up what could not be used, which would otherwise be spent in a burst.
  void keep_at_most(Time most) noexcept { balance_ = balance_ < most ? balance_ : most; }
  /// Forgives the rest, which would otherwise keep the check from running.
  void owe_at_most(Time most) noexcept { balance_ = balance_ > -most ? balance_ : -most; }

 private:
  Time balance_ = 0;
};

/// What the audit's share is multiplied by.
double audit_boost(const SensorReading& reading) noexcept;

}  // namespace drywood::health
