#include "os/cores.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <functional>
#include <numeric>
#include <string>

#include "os/file.hpp"

namespace drywood::os {
namespace {

/// Calls `visit(first, last)` for each range of a list such as "0-3,8".
template <class Visit>
void for_each_range(std::string_view list, const Visit& visit) {
  const char* const end = list.data() + list.size();
  for (const char* at = list.data(); at != end;) {
    std::size_t first = 0;
    std::from_chars_result read = std::from_chars(at, end, first);
    std::size_t last = first;
    if (read.ptr != end && *read.ptr == '-') read = std::from_chars(read.ptr + 1, end, last);
    if (read.ec != std::errc()) return;
    visit(first, last);
    at = read.ptr == end ? end : read.ptr + 1;
  }
}

}  // namespace

std::vector<unsigned> linux_core_speeds(std::span<const std::size_t> allowed, const Path& root) {
  std::array<char, 1024> room{};
  // Only Intel's hybrid CPUs have this file, which lists their efficiency cores.
  const std::string atoms(read_short_file(root / "sys/devices/cpu_atom/cpus", room));
  std::vector<bool> counted(allowed.empty() ? 0 : allowed.back() + 1);
  std::vector<unsigned> speeds;
  for (const std::size_t cpu : allowed) {
    if (counted[cpu]) continue;
    const auto read = [&](const char* name) {
      return read_short_file(root / ("sys/devices/system/cpu/cpu" + std::to_string(cpu) + name),
                             room);
    };
    bool has_siblings = false;
    for_each_range(read("/topology/thread_siblings_list"), [&](auto first, auto last) {
      has_siblings |= first != cpu || last != cpu;
      for (auto other = first; other <= last && other < counted.size(); ++other) {
        counted[other] = true;
      }
    });
    bool is_atom = false;
    for_each_range(atoms, [&](auto first, auto last) { is_atom |= first <= cpu && cpu <= last; });

    unsigned speed = full_core_speed;
    if (is_atom) {
      // The slowest of them lie apart from the others, without the shared cache.
      speed /= read("/cache/index3/size").empty() ? 4 : 2;
    } else if (!has_siblings) {  // AMD's compact cores have SMT, and the vector units of the rest.
      const std::string_view capacity = read("/cpu_capacity");
      std::from_chars(capacity.data(), capacity.data() + capacity.size(), speed);
    }
    speeds.push_back(speed);
  }
  return speeds;
}

// A step ends when its slowest thread does, and four fast cores take most of a small machine's
// memory bandwidth. With only one or two, the slow ones hold most of its arithmetic.
std::size_t useful_cores(std::vector<unsigned> speeds) noexcept {
  constexpr std::ptrdiff_t enough = 4;
  std::sort(speeds.begin(), speeds.end(), std::greater());
  auto taken = speeds.begin();
  while (taken != speeds.end() && taken - speeds.begin() < enough) {
    const auto slower = std::find_if(
        taken, speeds.end(),
        [best = static_cast<double>(*taken)](double speed) { return 3 * speed < 2 * best; });
    const double added = std::accumulate(taken, slower, 0.0);
    if (3 * added < std::accumulate(speeds.begin(), taken, 0.0)) break;
    taken = slower;
  }
  return static_cast<std::size_t>(taken - speeds.begin());
}

}  // namespace drywood::os
