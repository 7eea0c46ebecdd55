// Combines the sensors, the duty controller and the host's own duty. The caller supplies the time.
#pragma once

#include <mutex>
#include <optional>

#include "health/pacing.hpp"
#include "health/sensors.hpp"

namespace drywood::health {

/// The sensors are read at most once in this interval, and a pause is reconsidered as often.
constexpr Time sensor_interval = 250;

/// Throws `invalid_argument` for a value outside its range.
void check_options(const HealthOptions& options);

/// Safe to share between threads. Only the constructor allocates.
class Thermostat {
 public:
  struct State {
    SensorReading sensors{};
    double duty = 1;
    Time rest_until = 0;
  };

  explicit Thermostat(const HealthOptions& options);

  /// Reads the sensors if that is due.
  State update(Time now) noexcept;
  void worked(Time start, Time end) noexcept;
  /// Throws `invalid_argument`.
  void set_duty(double duty);
  const Sensors& sensors() const noexcept { return sensors_; }

 private:
  double duty() const noexcept;

  const Sensors sensors_;
  std::mutex mutex_;
  double host_duty_;
  std::optional<DutyController> controller_;
  DutyCycle cycle_;
  SensorReading reading_;
  std::optional<Time> read_at_;
};

}  // namespace drywood::health
