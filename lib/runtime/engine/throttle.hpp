// Says when the engine must rest, for the host's duty and for the temperature limit.
#pragma once

#include "health/thermostat.hpp"
#include "reply/reply_registry.hpp"

namespace drywood::engine {

/// `state` and `set_duty` are for any thread, and the rest for the one that steps.
class Throttle {
 public:
  /// The registry, for its clock and its log, must outlive the throttle.
  Throttle(const ReplyRegistry& registry, const HealthOptions& options);

  /// If there is work and a rest is due: when to ask again. That is soon enough for the engine to
  /// follow its sensors and deadlines.
  std::optional<Time> rest_until(Time now, bool has_work) noexcept;
  void worked(Time start, Time end) noexcept { thermostat_.worked(start, end); }
  Time rest_time() const noexcept { return rest_time_; }

  health::Thermostat::State state() const noexcept;
  /// Throws `invalid_argument`.
  void set_duty(double duty) { thermostat_.set_duty(duty); }

 private:
  void warn(const SensorReading& sensors) noexcept;

  const ReplyRegistry& registry_;
  const bool limited_;
  mutable health::Thermostat thermostat_;
  Time rest_start_ = 0;  // The last rest that was asked for, until it has been counted.
  Time rest_end_ = 0;
  Time rest_time_ = 0;
  // The warnings that have been given.
  bool blind_ = false;
  bool under_voltage_ = false;
  bool throttled_ = false;
};

}  // namespace drywood::engine
