// The library's own threads, and the loop that spreads tasks over any executor.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <thread>

#include "base/cpu.hpp"
#include "drywood/host.hpp"

namespace drywood {

constexpr std::size_t max_threads = 1024;

/// Throws an error that names the remedy if the system refuses.
std::thread start_thread(std::function<void()> body);

/// Returns `given` if it is not null. Otherwise it makes a pool of `threads` (0 is the default),
/// including the calling thread, whose workers spin briefly between jobs and then sleep.
std::shared_ptr<Executor> choose_executor(std::shared_ptr<Executor> given, std::size_t threads,
                                          bool low_priority = false);

/// Calls `task(index, worker)` for each index below `count`, in our floating-point mode. `worker`
/// is below the executor's concurrency, and no two threads have the same. A task must not throw.
template <class Task>
void parallel_for(Executor& executor, std::size_t count, const Task& task) noexcept {
  struct Shared {
    const Task& task;
    std::size_t count;
    std::atomic<std::size_t> workers{0};
    std::atomic<std::size_t> next{0};
  } shared{task, count};
  const Executor::Job job = [](void* context) noexcept {
    auto& state = *static_cast<Shared*>(context);
    const FloatMode mode;
    const std::size_t worker = state.workers.fetch_add(1, std::memory_order_relaxed);
    for (std::size_t index = 0;
         (index = state.next.fetch_add(1, std::memory_order_relaxed)) < state.count;) {
      state.task(index, worker);
    }
  };
  const std::size_t copies = std::min(count, executor.concurrency());
  if (copies <= 1) {
    job(&shared);
  } else {
    executor.run(copies, job, &shared);
  }
}

/// The same for tasks that may throw: the first exception ends the loop and is rethrown here.
template <class Task>
void parallel_try(Executor& executor, std::size_t count, const Task& task) {
  std::atomic<bool> failed{false};
  std::exception_ptr failure;
  parallel_for(executor, count, [&](std::size_t index, std::size_t worker) {
    try {
      if (!failed) task(index, worker);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace drywood
