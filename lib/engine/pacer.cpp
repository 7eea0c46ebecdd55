#include "engine/pacer.hpp"

#include <algorithm>
#include <utility>

#include "engine/clock.hpp"

namespace drywood::engine {

Pacer::Pacer(Hub& hub, const HealthOptions& options)
    : hub_(hub), limited_(options.max_temperature.has_value()), thermostat_(options) {}

health::Thermostat::State Pacer::state() const noexcept {
  return thermostat_.update(scheduler_time(Clock::now()));
}

std::optional<Milliseconds> Pacer::rest() noexcept {
  const health::Thermostat::State now = state();
  warn(now.sensors);
  const auto start = Clock::now();
  const health::Time left = now.rest_until - scheduler_time(start);
  if (left <= 0) return std::nullopt;
  Lock lock(hub_.mutex);
  hub_.changed.wait_for(lock, Milliseconds(std::min(left, health::sensor_interval)),
                        [&] { return retimed_ || hub_.closing || !hub_.ended.empty(); });
  retimed_ = false;
  return Clock::now() - start;
}

void Pacer::worked(Clock::time_point start) noexcept {
  thermostat_.worked(scheduler_time(start), scheduler_time(Clock::now()));
}

void Pacer::set_duty(double duty) {
  thermostat_.set_duty(duty);
  const Lock lock(hub_.mutex);
  retimed_ = true;
  hub_.changed.notify_all();
}

// Each is said once. The flags of a board at its limit come and go many times a minute.
void Pacer::warn(const SensorReading& sensors) noexcept {
  const auto once = [&](bool raised, bool& said, std::string_view line) {
    if (raised && !std::exchange(said, true)) hub_.log(LogLevel::warning, line);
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
