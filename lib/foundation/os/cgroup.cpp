// Reads the limits that a container or a service manager has set. Other systems lack the files.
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

/// Gives 0 for "max" and "-1", which mean that there is no limit.
std::uint64_t parse_limit(std::string_view digits) noexcept {
  std::uint64_t value = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return value;
}

std::optional<double> quota_ratio(std::string_view quota, std::string_view period) noexcept {
  if (parse_limit(quota) == 0 || parse_limit(period) == 0) return std::nullopt;
  return static_cast<double>(parse_limit(quota)) / static_cast<double>(parse_limit(period));
}

std::optional<double> group_quota(const Path& root, const std::string& group, bool unified) {
  std::array<char, 64> first{};
  std::array<char, 64> second{};
  if (!unified) {
    return quota_ratio(read_short_file(root / (group + "/cpu.cfs_quota_us"), first),
                       read_short_file(root / (group + "/cpu.cfs_period_us"), second));
  }
  std::string_view period = read_short_file(root / (group + "/cpu.max"), first);
  const std::string_view quota = take_until(period, ' ');
  return quota_ratio(quota, period);
}

bool names(std::string_view controllers, std::string_view wanted) noexcept {
  while (!controllers.empty()) {
    if (take_until(controllers, ',') == wanted) return true;
  }
  return false;
}

/// Calls `visit(folder within root, unified)` for the process's group and for each one above it,
/// whose limits bind too. A container may see only its own group, as the top one.
template <class Visit>
void for_each_group(const Path& root, std::string_view controller, const Visit& visit) {
  std::string room(16384, '\0');
  // Each line is NUMBER:CONTROLLERS:PATH. The line for cgroup v2 names no controller.
  for (std::string_view lines = read_short_file(root / "proc/self/cgroup", room); !lines.empty();) {
    std::string_view line = take_until(lines, '\n');
    take_until(line, ':');
    const std::string_view controllers = take_until(line, ':');
    const bool unified = controllers.empty();
    if (!unified && !names(controllers, controller)) continue;
    // This is no `Path`, since libstdc++ 12 crashes if memory runs out while it appends to one that
    // ends in a slash.
    std::string group = "sys/fs/cgroup";
    if (!unified) group.append("/").append(controller);
    while (!line.empty()) {
      const std::string_view part = take_until(line, '/');
      if (!part.empty()) group.append("/").append(part);
      visit(group, unified);
    }
  }
}

}  // namespace

std::optional<double> cpu_quota(const Path& root) {
  std::optional<double> least;
  for_each_group(root, "cpu", [&](const std::string& group, bool unified) {
    if (const auto quota = group_quota(root, group, unified)) {
      least = std::min(least.value_or(*quota), *quota);
    }
  });
  return least;
}

std::size_t memory_quota(const Path& root) {
  std::uint64_t least = SIZE_MAX;
  const auto read_limit = [&](const std::string& file) {
    std::array<char, 64> room{};
    if (const auto limit = parse_limit(read_short_file(root / file, room)))
      least = std::min(least, limit);
  };
  for_each_group(root, "memory", [&](const std::string& group, bool unified) {
    read_limit(group + (unified ? "/memory.max" : "/memory.limit_in_bytes"));
    if (unified) read_limit(group + "/memory.high");  // Past it, the group is slowed to a crawl.
  });
  return static_cast<std::size_t>(least);
}

}  // namespace drywood::os
