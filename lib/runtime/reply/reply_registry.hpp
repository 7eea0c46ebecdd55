// What an engine or a router, its owner, shares with the replies that it has handed out.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <thread>

#include "base/clock.hpp"
#include "base/fork.hpp"
#include "base/task_queue.hpp"
#include "drywood/request.hpp"

namespace drywood {

using ReplyList = std::list<std::shared_ptr<detail::ReplyImpl>>;

/// When the owner's next step is due, unless there is news before then.
struct NextStep {
  Time at = never;
  bool rest = false;  ///< The pause is the engine's own choice, so `Engine::step` sleeps it out.
};

/// Knows which replies are unfinished, runs their callbacks, and wakes the owner when there is
/// news. It holds no model or pages, so replies may keep it alive after the owner has gone.
///
/// Its one mutex also guards every `ReplyImpl` and `ReplyLog` of the owner. No code of the host
/// runs under that mutex.
class ReplyRegistry {
 public:
  using Step = std::function<NextStep()>;

  struct Counts {
    std::uint64_t submitted = 0;
    std::uint64_t finished = 0;
    std::size_t live = 0;
    std::size_t queued = 0;  ///< Live replies that are not being computed.
  };

  /// If `host_steps`, no thread is started, and callbacks run on the threads that step.
  ReplyRegistry(bool host_steps, LogSink log,
                std::shared_ptr<const Clock> clock = std::make_shared<Clock>());

  /// Starts the first thread for callbacks. With `host_steps`, `step` is what a host's thread calls
  /// while it waits: one thread at a time, and never after `close`.
  void open(Step step = {});
  /// For the owner's own thread: calls `step` whenever it is due, until `close`.
  void run(const Step& step) noexcept;
  /// As `Engine::step`.
  bool step_once() noexcept;
  /// There is news, so the next step is due now.
  void notify() noexcept;

  /// Makes a reply live and gives it its id. If `limit` are live already, the newest one of a
  /// tenant with more than its share ends as `busy`. If there is none, this returns false.
  bool admit(detail::ReplyImpl& reply, std::size_t limit);
  /// The replies that have ended since the last call, for which the owner may still be working.
  ReplyList take_ended() noexcept;
  /// Whether any log has been paused or resumed since the last call.
  bool take_pause_news() noexcept;
  Counts counts() const noexcept;

  /// Cancels the live replies, ends `run`, and waits for a step that a host is in.
  void close() noexcept;
  /// Waits for the callbacks that are due, unless it is called from one.
  void finish_callbacks() noexcept { callbacks_->close(); }

  /// Call it with no lock held.
  void log(LogLevel level, std::string_view line) const noexcept;

  bool host_steps() const noexcept { return host_steps_; }
  const Clock& clock() const noexcept { return *clock_; }
  const OwnerProcess& process() const noexcept { return process_; }

 private:
  friend detail::ReplyImpl;
  friend class ReplyLog;

  /// A thread that is blocked on a reply. It is a node on that thread's stack.
  struct Waiter {
    std::thread::id thread;
    const detail::ReplyImpl* reply;
    Waiter* next;
  };

  // These require the lock. Those that are given it release it meanwhile.
  detail::ReplyImpl* displaced_by(const detail::ReplyImpl& newcomer) const;
  void retire(ReplyList::iterator place) noexcept;
  void note_pause() noexcept;
  bool step_due() const noexcept;
  void take_step(Lock& lock, const Step& step) noexcept;
  void run_callbacks(Lock& lock) noexcept;
  /// One round of a host's wait for a reply: a step, callbacks, or else false.
  bool work_for_host(Lock& lock, bool may_step) noexcept;

  const OwnerProcess process_;
  const bool host_steps_;
  const LogSink log_;
  const std::shared_ptr<const Clock> clock_;
  const std::shared_ptr<TaskQueue> callbacks_;
  Step host_step_;

  mutable std::mutex mutex_;
  /// Wakes the owner's thread. With `host_steps`, it wakes every host that waits for anything.
  std::condition_variable changed_;
  ReplyList live_;
  ReplyList ended_;
  Waiter* waiters_ = nullptr;
  Counts counts_;
  NextStep next_step_;
  bool has_news_ = true;
  bool has_pause_news_ = false;
  bool stepping_ = false;
  bool closing_ = false;
};

}  // namespace drywood
