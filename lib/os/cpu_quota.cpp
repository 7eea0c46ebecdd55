// Reads the limit that a container or a service manager has set. Other systems lack the files.
#include <algorithm>
#include <array>
#include <charconv>
#include <string>

#include "os/file.hpp"
#include "os/process.hpp"

namespace drywood::os {
namespace {

/// Removes the text up to the first `separator`, and that, from `text`, and returns it.
std::string_view take_until(std::string_view& text, char separator) noexcept {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

/// No limit is spelled "max" or "-1".
std::optional<double> quota_ratio(std::string_view quota, std::string_view period) noexcept {
  const auto positive = [](std::string_view digits) {
    std::uint64_t value = 0;
    std::from_chars(digits.data(), digits.data() + digits.size(), value);
    return static_cast<double>(value);
  };
  if (positive(quota) == 0 || positive(period) == 0) return std::nullopt;
  return positive(quota) / positive(period);
}

std::optional<double> group_quota(const Path& group, bool unified) {
  std::array<char, 64> first{};
  std::array<char, 64> second{};
  if (!unified) {
    return quota_ratio(read_short_file(group / "cpu.cfs_quota_us", first),
                       read_short_file(group / "cpu.cfs_period_us", second));
  }
  std::string_view period = read_short_file(group / "cpu.max", first);
  const std::string_view quota = take_until(period, ' ');
  return quota_ratio(quota, period);
}

bool names_cpu(std::string_view controllers) noexcept {
  while (!controllers.empty()) {
    if (take_until(controllers, ',') == "cpu") return true;
  }
  return false;
}

}  // namespace

std::optional<double> cpu_quota(const Path& root) {
  std::optional<double> least;
  std::string room(16384, '\0');
  // Each line is NUMBER:CONTROLLERS:PATH. The unified hierarchy's names no controller.
  for (std::string_view lines = read_short_file(root / "proc/self/cgroup", room); !lines.empty();) {
    std::string_view line = take_until(lines, '\n');
    take_until(line, ':');
    const std::string_view controllers = take_until(line, ':');
    const bool unified = controllers.empty();
    if (!unified && !names_cpu(controllers)) continue;
    // A limit on any group above binds too. A container may see only its own, as the top one.
    Path group = root / (unified ? "sys/fs/cgroup" : "sys/fs/cgroup/cpu");
    while (!line.empty()) {
      group = group / take_until(line, '/');
      if (const auto quota = group_quota(group, unified)) {
        least = std::min(least.value_or(*quota), *quota);
      }
    }
  }
  return least;
}

}  // namespace drywood::os
