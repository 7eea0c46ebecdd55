// What an engine and its replies share. It outlives the engine, and holds no model or pages.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "base/fork.hpp"
#include "drywood/engine.hpp"
#include "engine/lane.hpp"

namespace drywood::engine {

using Clock = std::chrono::steady_clock;
using Lock = std::unique_lock<std::mutex>;
using ReplyList = std::list<std::shared_ptr<detail::ReplyImpl>>;

/// A thread that is blocked on a reply; a node on that thread's stack.
struct Waiter {
  std::thread::id thread;
  const detail::ReplyImpl* reply;
  Waiter* next;
};

struct Hub {
  Hub(bool own_thread, LogSink sink);

  /// Without an own thread: runs one step, after any that another thread is in, and then the
  /// callbacks that are due. The lock is released meanwhile.
  void step(Lock& lock) noexcept;
  void run_callbacks(Lock& lock) const noexcept;

  /// There is news for the next step.
  void rouse(const Lock& lock) noexcept;
  /// Sleeps, until anything changes, if the last step found only requests that wait for a store
  /// and another would find the same. Returns whether it did.
  bool await_pages(Lock& lock) noexcept;

  /// For when no more replies may be live: ends, as `busy`, the newest that has not begun of the
  /// tenant that has the most, if that is two more than `tenant` has. Returns whether it did.
  bool make_room_for(const Lock& lock, const std::string& tenant) noexcept;

  /// Call it with no lock held.
  void log(LogLevel level, std::string_view line) const noexcept;

  const OwnerProcess owner{};
  const bool stepped;  ///< By the host.
  const LogSink log_sink;
  const std::shared_ptr<Lane> callbacks;

  /// Guards the rest, and the state of every reply. No code of the host runs under it. It is taken
  /// after the stepper's mutex and before a lane's.
  std::mutex mutex;
  /// Wakes the compute thread. If there is none, it wakes every host that waits for anything.
  std::condition_variable changed;
  ReplyList live;
  ReplyList ended;  ///< Those that the scheduler may still be working for.
  std::map<std::string, std::size_t> live_by_tenant;
  Waiter* waiters = nullptr;
  std::uint64_t submitted = 0;
  std::uint64_t finished = 0;
  std::size_t queued = 0;  ///< Live replies that are not being computed.
  bool closing = false;
  bool stepping = false;
  bool roused = false;
  std::optional<Clock::time_point> resume_at;  ///< Until then, all that runs waits for pages.
  std::function<void()> engine_step;           ///< Not called once `closing` is set.
};

}  // namespace drywood::engine
