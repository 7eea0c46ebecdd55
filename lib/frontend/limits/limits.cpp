#include "limits/limits.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <fstream>
#include <thread>
#include <vector>

#include "base/clock.hpp"
#include "limits/loops.hpp"
#include "os/process.hpp"

namespace drywood::limits {
namespace {

/// Several for each thread, so that fast and slow cores end together.
constexpr std::size_t tasks_per_thread = 32;

/// The seconds of the fastest trial, each of which is `task(trial, index)` for all of `tasks`.
/// The threads stay awake from one trial to the next.
template <class Task>
double fastest_trial(std::size_t threads, std::size_t trials, std::size_t tasks, const Task& task) {
  std::vector<Time> starts(trials);
  std::vector<Time> ends(trials);
  std::atomic<std::size_t> next{0};
  std::atomic<std::size_t> done{0};
  std::atomic<std::size_t> open_trial{0};
  const auto work = [&](std::size_t thread) {
    // The system may take longer than a trial to spread the threads. If they are fewer than the
    // CPUs, it knows better which of those share a core.
    if (threads == os::allowed_cpus()) os::keep_to_cpu(thread);
    for (std::size_t index = 0; (index = next++) < trials * tasks;) {
      const std::size_t trial = index / tasks;
      while (open_trial < trial) std::this_thread::yield();
      task(trial, index % tasks);
      if (++done % tasks != 0) continue;
      ends[trial] = steady_time();
      if (trial + 1 < trials) starts[trial + 1] = ends[trial];
      ++open_trial;
    }
  };
  starts[0] = steady_time();
  {
    std::vector<std::jthread> workers;
    while (workers.size() < threads) workers.emplace_back(work, workers.size());
  }
  Time best = never;
  for (std::size_t trial = 0; trial < trials; ++trial) {
    best = std::min(best, ends[trial] - starts[trial]);
  }
  return best / 1000;
}

}  // namespace

std::string_view instructions() { return widest_loops().name; }

std::size_t spare_memory() { return os::physical_memory() / 4; }

std::size_t uncached_bytes(std::size_t threads) {
  constexpr std::size_t mebibyte = std::size_t{1} << 20;
  // In a virtual machine, `sysconf` gives the caches of the whole host.
  std::size_t kibibytes = 0;
  std::ifstream("/sys/devices/system/cpu/cpu0/cache/index3/size") >> kibibytes;
  const std::size_t cache = kibibytes != 0 ? kibibytes * 1024 : 32 * mebibyte;
  const std::size_t wanted =
      std::clamp(12 * cache * ((threads + 7) / 8), 128 * mebibyte, 4096 * mebibyte);
  return std::min(wanted, spare_memory());
}

double read_bandwidth(std::span<const std::byte> memory, std::size_t threads) {
  // Which pattern keeps the most loads in flight differs between CPUs. The first comes twice,
  // because that trial includes starting the threads.
  constexpr auto patterns = std::to_array<ReadPattern>(
      {{1, 0}, {1, 0}, {2, 0}, {4, 0}, {8, 0}, {1, 4096}, {2, 2048}, {4, 1024}, {8, 512}});
  const Loops loops = widest_loops();
  const std::size_t tasks = threads * tasks_per_thread;
  const std::size_t grain = 8 * read_step;
  const std::size_t share = memory.size() / tasks / grain * grain;
  const auto read = [&](std::size_t trial, std::size_t task) {
    loops.read(memory.subspan(task * share, share), patterns[trial]);
  };
  return static_cast<double>(tasks * share) / fastest_trial(threads, patterns.size(), tasks, read);
}

double int8_peak(std::size_t threads) {
  constexpr std::size_t trials = 6;
  constexpr std::size_t steps = 100'000;
  const Loops loops = widest_loops();
  const std::size_t tasks = threads * tasks_per_thread;
  const auto multiply = [&](std::size_t, std::size_t) { loops.multiply(steps); };
  return static_cast<double>(tasks * steps) * static_cast<double>(loops.products) /
         fastest_trial(threads, trials, tasks, multiply);
}

}  // namespace drywood::limits
