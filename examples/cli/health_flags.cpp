#include "health_flags.hpp"

#include <filesystem>

#include "console.hpp"
#include "declaration.hpp"

namespace drywood::cli {

void declare_health(Declaration& command, HealthFlags& flags) {
  command.choice<Checks, Checks>(
      "--checks", flags.checks,
      {{"off", Checks::off}, {"standard", Checks::standard}, {"strict", Checks::strict}},
      "Checks of memory and arithmetic; strict holds text back for them (default: standard)");
  command.value("--max-celsius", "X", "Rest as much as it takes to keep the CPU below this",
                [&flags](const std::string& given) {
                  flags.max_temperature = parse_real(given, {20, 125});
                });
  command.value("--duty", "SHARE", "Most of the time to compute, such as 0.5 (default: 1)",
                [&flags](const std::string& given) {
                  flags.duty = parse_real(given, {0.01, 1});
                });
  command.value("--sensors", "DIR", "Where the sensors' files are (default: /sys)",
                [&flags](const std::string& given) {
                  std::error_code ignored;
                  if (!std::filesystem::is_directory(given, ignored)) {
                    fail("expected a folder laid out like /sys, found \"{}\"", given);
                  }
                  flags.sensors = given;
                });
}

void apply_health(const HealthFlags& flags, EngineOptions& engine) {
  engine.health = flags;
  if (engine.log) return;
  engine.log = [](LogLevel level, std::string_view line) {
    if (level == LogLevel::warning) note(line);
  };
}

}  // namespace drywood::cli
