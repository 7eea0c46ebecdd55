// A stand-in for a small computer: a tree of sensor files, and how its CPU heats up.
#pragma once

#include <cmath>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <string_view>

namespace drywood::test {

inline void set_sensor(const std::filesystem::path& file, std::string_view text) {
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file) << text;
}

/// Overwrites in place, since file systems flush a file that is truncated or replaced.
inline void set_temperature(const std::filesystem::path& root, double degrees) {
  const std::filesystem::path file = root / "class/thermal/thermal_zone0/temp";
  if (!std::filesystem::exists(file)) set_sensor(file, "");
  std::fstream(file) << std::setw(8) << std::lround(1000 * degrees) << '\n';
}

/// A die that follows the load quickly, on a heat sink that follows it slowly.
struct HeatModel {
  double idle = 45;  ///< In °C.
  double die_rise = 8;
  double die_seconds = 1.5;
  double sink_rise = 40;
  double sink_seconds = 60;
  double die = 0;  ///< What each adds now.
  double sink = 0;

  /// `load` is from 0 to 1.
  void run(double seconds, double load) {
    die += (load * die_rise - die) * -std::expm1(-seconds / die_seconds);
    sink += (load * sink_rise - sink) * -std::expm1(-seconds / sink_seconds);
  }
  double temperature() const { return idle + die + sink; }
};

}  // namespace drywood::test
