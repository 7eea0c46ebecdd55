// The time that an engine or a router goes by.
#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <limits>
#include <mutex>

namespace drywood {

/// Milliseconds: a duration, or a point on a `Clock`.
using Time = double;

constexpr Time never = std::numeric_limits<Time>::infinity();

using Lock = std::unique_lock<std::mutex>;

inline Time steady_time() noexcept {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<Time, std::milli>(now).count();
}

/// Real time. Tests derive a simulated clock, so that they do not depend on the machine's speed.
/// Safe to share between threads.
class Clock {
 public:
  virtual ~Clock() = default;

  virtual Time now() const noexcept { return steady_time(); }

  /// Sleeps until `signal` is notified or the time has come. It may return sooner.
  virtual void wait_until(std::condition_variable& signal, Lock& lock, Time time) const noexcept {
    if (time == never) return signal.wait(lock);
    constexpr Time hour = 3'600'000;  // A far longer wait would overflow the system's ticks.
    const Time left = std::clamp<Time>(time - now(), 0, hour);
    signal.wait_for(lock, std::chrono::duration<Time, std::milli>(left));
  }
};

}  // namespace drywood
