#include "base/thread_pool.hpp"

#include <chrono>
#include <cmath>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <system_error>
#include <vector>

#include "base/error.hpp"
#include "base/fork.hpp"
#include "base/memory.hpp"
#include "os/cores.hpp"
#include "os/process.hpp"

namespace drywood {
namespace {

/// Lets threads wait for a change in atomic state: spinning first, because the next operation of a
/// forward pass is microseconds away and waking a sleeper takes far longer.
class Signal {
 public:
  template <class Ready>
  void wait(const Ready& ready) {
    constexpr std::chrono::microseconds spin_time{300};
    for (int i = 0; i < 256; ++i) {
      if (ready()) return;
      cpu_relax();
    }
    // Yielding lets a thread with work have the CPU when there are more threads than CPUs.
    const auto limit = std::chrono::steady_clock::now() + spin_time;
    while (std::chrono::steady_clock::now() < limit) {
      if (ready()) return;
      std::this_thread::yield();
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, ready);
    --sleepers_;
  }

  /// Call after changing the state.
  void notify() {
    // A child of fork() has no sleepers, and so does all the work on the calling thread.
    if (sleepers_ == 0 || owner_.inherited()) return;
    const std::lock_guard lock(mutex_);
    changed_.notify_all();
  }

 private:
  OwnerProcess owner_;
  std::atomic<std::size_t> sleepers_{0};
  std::mutex mutex_;
  std::condition_variable changed_;
};

/// `run` offers one ticket for each worker that may join the job. When the calling thread has
/// finished its own copy, it withdraws the unclaimed tickets, so it never waits for a worker that
/// was asleep or not scheduled.
class ThreadPool final : public Executor {
 public:
  ThreadPool(std::size_t threads, bool low_priority) {
    workers_.reserve(threads - 1);
    try {
      while (workers_.size() + 1 < threads) {
        workers_.push_back(start_thread([this, low_priority] { work(low_priority); }));
      }
    } catch (...) {
      stop();
      throw;
    }
  }
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool() override { stop(); }

  std::size_t concurrency() const noexcept override { return workers_.size() + 1; }

  void run(std::size_t copies, Job job, void* context) noexcept override {
    job_ = job;
    context_ = context;
    finished_.store(0, std::memory_order_relaxed);
    tickets_ = copies - 1;
    offered_.notify();
    job(context);
    const std::size_t taken = copies - 1 - tickets_.exchange(0);
    done_.wait([&] { return finished_ == taken; });
  }

 private:
  void work(bool low_priority) {
    if (low_priority) os::lower_thread_priority();
    while (true) {
      offered_.wait([&] { return tickets_ > 0 || stopping_; });
      if (stopping_) return;
      std::size_t left = tickets_;
      if (left == 0 || !tickets_.compare_exchange_strong(left, left - 1)) continue;
      job_(context_);
      ++finished_;
      done_.notify();
    }
  }

  void stop() noexcept {
    stopping_ = true;
    offered_.notify();
    for (std::thread& worker : workers_) worker.join();
  }

  alignas(cache_line) std::atomic<std::size_t> tickets_{0};
  std::atomic<std::size_t> finished_{0};
  std::atomic<bool> stopping_{false};
  Job job_ = nullptr;
  void* context_ = nullptr;
  alignas(cache_line) Signal offered_;
  Signal done_;
  std::vector<std::thread> workers_;
};

}  // namespace

std::thread start_thread(std::function<void()> body) {
  try {
    return std::thread(std::move(body));
  } catch (const std::system_error& error) {
    fail(ErrorCode::out_of_memory,
         "the system refused to start a thread: {}. Ask for fewer threads", error.what());
  }
}

std::size_t default_threads() noexcept {
  const FloatMode mode;
  const auto cores = guard([] { return os::useful_cores(os::core_speeds()); });
  const std::size_t cpus =
      std::min(cores && *cores != 0 ? *cores : os::allowed_cpus(), max_threads);
  const auto quota = guard([] { return os::cpu_quota(); });
  if (!quota || !*quota) return cpus;
  // Threads beyond the quota use it up early, and then all are stopped until the next period.
  return static_cast<std::size_t>(std::clamp(std::round(**quota), 1.0, static_cast<double>(cpus)));
}

std::shared_ptr<Executor> choose_executor(std::shared_ptr<Executor> given, std::size_t threads,
                                          bool low_priority) {
  if (given) threads = given->concurrency();
  if (threads > max_threads || (given && threads == 0)) {
    fail(ErrorCode::invalid_argument, "threads: expected 1 to {}, found {}", max_threads, threads);
  }
  if (given) return given;
  return make_shared_in_process<ThreadPool>(threads == 0 ? default_threads() : threads,
                                            low_priority);
}

}  // namespace drywood
