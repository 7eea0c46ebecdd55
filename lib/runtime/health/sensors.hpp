// Linux's thermal zones and hardware monitors, and a Raspberry Pi's flags for under-voltage and
// throttling.
#pragma once

#include <filesystem>
#include <vector>

#include "drywood/health.hpp"

namespace drywood::health {

class Sensors {
 public:
  /// Looks for the sensors' files under `root`, once. An empty `root` means no sensors.
  explicit Sensors(const std::filesystem::path& root);

  /// Allocates nothing.
  SensorReading read() const noexcept;
  /// Whether the temperature comes from zones that do not appear to be the CPU's.
  bool misses_cpu() const noexcept { return misses_cpu_; }

 private:
  std::vector<std::filesystem::path> thermometers_;
  std::vector<std::filesystem::path> firmware_flags_;
  std::vector<std::filesystem::path> voltage_alarms_;
  bool misses_cpu_ = false;
};

}  // namespace drywood::health
