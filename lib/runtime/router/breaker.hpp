// A circuit breaker. It opens after `max_failures` consecutive failures, and then keeps requests
// away from a replica. After each pause it lets one trial request through, and a success closes it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>

#include "base/clock.hpp"

namespace drywood::router {

class Breaker {
 public:
  Breaker(std::size_t max_failures, Time cooldown) noexcept
      : max_failures_(max_failures), cooldown_(cooldown) {}

  bool open() const noexcept { return failures_ >= max_failures_; }
  bool allows(Time now) const noexcept { return !open() || (now >= until_ && !on_trial_); }

  /// Notes a request that `allows` let through, and returns whether it is a trial.
  bool admit() noexcept {
    if (open()) on_trial_ = true;
    return open();
  }

  /// Call it when the trial has given text or ended, which allows the next trial.
  void end_trial() noexcept { on_trial_ = false; }

  /// The next trial may come at once.
  void end_pause() noexcept { until_ = -std::numeric_limits<Time>::infinity(); }

  void succeed() noexcept { failures_ = 0; }

  /// A failed trial doubles the pause. Failures of requests that began before the breaker opened do
  /// not.
  void fail(bool trial, Time now) noexcept {
    const bool was_open = open();
    ++failures_;
    if (!open() || (was_open && !trial)) return;
    pause_ = was_open ? std::min(2 * pause_, longest_pause * cooldown_) : cooldown_;
    until_ = now + pause_;
  }

 private:
  static constexpr double longest_pause = 32;  // In cooldowns.

  std::size_t max_failures_;
  Time cooldown_;
  std::size_t failures_ = 0;  // Consecutive failures.
  Time pause_ = 0;
  Time until_ = 0;
  bool on_trial_ = false;
};

}  // namespace drywood::router
