// A mutex that is given out in the order in which threads ask for it.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace drywood {

/// A ticket lock that sleeps. A `std::mutex` tends to go back to a thread that locks it in a loop,
/// which could keep another thread waiting for ever.
class FairMutex {
 public:
  void lock() noexcept {
    std::unique_lock lock(mutex_);
    const std::uint64_t ticket = next_++;
    turn_.wait(lock, [&] { return serving_ == ticket; });
  }

  void unlock() noexcept {
    const std::lock_guard lock(mutex_);
    ++serving_;
    turn_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable turn_;
  std::uint64_t next_ = 0;
  std::uint64_t serving_ = 0;
};

}  // namespace drywood
