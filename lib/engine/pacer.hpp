// Makes the thread that steps rest, for the host's duty and for the temperature limit.
#pragma once

#include "engine/hub.hpp"
#include "health/thermostat.hpp"

namespace drywood::engine {

/// `rest` and `worked` are for the thread that steps, and the others for any. Hold no lock.
class Pacer {
 public:
  /// The hub must outlive the pacer.
  Pacer(Hub& hub, const HealthOptions& options);

  /// Sleeps if a rest is due, and returns for how long. It wakes early, for the caller to look at
  /// cancellations and deadlines and then call again.
  std::optional<Milliseconds> rest() noexcept;
  void worked(Clock::time_point start) noexcept;

  health::Thermostat::State state() const noexcept;
  /// Throws `invalid_argument`.
  void set_duty(double duty);

 private:
  void warn(const SensorReading& sensors) noexcept;

  Hub& hub_;
  const bool limited_;
  mutable health::Thermostat thermostat_;
  bool retimed_ = false;  // Under the hub's mutex: the duty has changed since a rest was planned.
  bool blind_ = false;
  bool under_voltage_ = false;
  bool throttled_ = false;
};

}  // namespace drywood::engine
