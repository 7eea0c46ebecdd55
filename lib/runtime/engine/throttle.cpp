#include "engine/throttle.hpp"

#include <algorithm>
#include <utility>

namespace drywood::engine {

Throttle::Throttle(const ReplyRegistry& registry, const HealthOptions& options)
    : registry_(registry), limited_(options.max_temperature.has_value()), thermostat_(options) {}

health::Thermostat::State Throttle::state() const noexcept {
  return thermostat_.update(registry_.clock().now());
}

std::optional<Time> Throttle::rest_until(Time now, bool has_work) noexcept {
  // A rest may have been cut short by news, and a host that steps may come back long after it.
  rest_time_ += std::min(now, rest_end_) - std::min(now, rest_start_);
  rest_start_ = rest_end_ = now;
  if (!has_work) return std::nullopt;
  const health::Thermostat::State heat = thermostat_.update(now);
  warn(heat.sensors);
  if (heat.rest_until <= now) return std::nullopt;
  return rest_end_ = std::min(heat.rest_until, now + health::sensor_interval);
}

// Each warning is given once, since the flags of a board at its limit come and go all the time.
void Throttle::warn(const SensorReading& sensors) noexcept {
  const auto once = [&](bool raised, bool& said, std::string_view line) {
    if (raised && !std::exchange(said, true)) registry_.log(LogLevel::warning, line);
  };
  once(limited_ && !sensors.temperature, blind_,
       "no temperature sensor can be read, so the temperature limit has no effect");
  once(limited_ && thermostat_.sensors().misses_cpu(), blind_,
       "no temperature sensor is known to be the CPU's, so the temperature limit may have no "
       "effect; on x86, load the kernel module k10temp or coretemp");
  once(sensors.under_voltage.value_or(false), under_voltage_,
       "the board reports under-voltage, which can corrupt results; use a stronger power supply");
  once(sensors.throttled.value_or(false), throttled_,
       "the board is throttling itself; cool it, or set a temperature limit");
}

}  // namespace drywood::engine
