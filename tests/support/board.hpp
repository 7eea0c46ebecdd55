// A stand-in for a small computer: a tree of sensor files, and how its CPU heats up.
#pragma once

#include <cmath>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

namespace drywood::test {

/// Replaces the file at once, so that a reader never sees a part of it.
inline void set_sensor(const std::filesystem::path& file, std::string_view text) {
  std::filesystem::create_directories(file.parent_path());
  const std::filesystem::path draft = file.native() + ".new";
  std::ofstream(draft) << text;
  std::filesystem::rename(draft, file);
}

inline void set_temperature(const std::filesystem::path& root, double degrees) {
  set_sensor(root / "class/thermal/thermal_zone0/temp",
             std::to_string(std::lround(1000 * degrees)) + "\n");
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
