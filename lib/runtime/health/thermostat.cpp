#include "health/thermostat.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace drywood::health {
namespace {

void check_range(std::string_view name, double value, double least, double most) {
  if (value >= least && value <= most) return;
  fail(ErrorCode::invalid_argument, "{}: expected {} to {}, found {}", name, least, most, value);
}

void check_duty(double duty) { check_range("duty", duty, 0.01, 1); }

}  // namespace

void check_options(const HealthOptions& options) {
  check_duty(options.duty);
  if (options.max_temperature) check_range("max_temperature", *options.max_temperature, 20, 125);
  check_range("scrub_share", options.scrub_share, 0, 1);
  check_range("audit_share", options.audit_share, 0, 1);
}

Thermostat::Thermostat(const HealthOptions& options)
    : sensors_(options.sensors), host_duty_(options.duty) {
  if (options.max_temperature) controller_.emplace(*options.max_temperature);
}

double Thermostat::duty() const noexcept {
  return std::min(host_duty_, controller_ ? controller_->duty() : 1);
}

Thermostat::State Thermostat::update(Time now) noexcept {
  const std::lock_guard lock(mutex_);
  if (!read_at_ || now - *read_at_ >= sensor_interval) {
    read_at_ = now;
    reading_ = sensors_.read();
    if (controller_) controller_->observe(now, reading_.temperature);
  }
  return {reading_, duty(), cycle_.rest_until(duty())};
}

void Thermostat::worked(Time start, Time end) noexcept {
  const std::lock_guard lock(mutex_);
  cycle_.worked(start, end, duty());
  if (controller_) controller_->worked(end - start);
}

void Thermostat::set_duty(double duty) {
  check_duty(duty);
  const std::lock_guard lock(mutex_);
  host_duty_ = duty;
}

}  // namespace drywood::health
