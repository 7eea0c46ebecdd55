// Linux's thermal zones, and a Raspberry Pi's flags for under-voltage and throttling.
#pragma once

#include <filesystem>
#include <vector>

#include "drywood/health.hpp"

namespace drywood::health {

class Sensors {
 public:
  /// Looks for the files under `root`, once. An empty root has none.
  explicit Sensors(const std::filesystem::path& root);

  /// Allocates nothing.
  SensorReading read() const noexcept;

 private:
  std::vector<std::filesystem::path> zones_;
  std::vector<std::filesystem::path> firmware_flags_;
  std::vector<std::filesystem::path> voltage_alarms_;
};

}  // namespace drywood::health
