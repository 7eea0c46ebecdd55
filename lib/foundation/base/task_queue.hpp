// A queue of tasks, with threads that start as they are needed and sleep when they are not.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace drywood {

/// Safe to share between threads. A task runs with no lock held, and never on two threads at once.
class TaskQueue : public std::enable_shared_from_this<TaskQueue> {
 public:
  /// A task is meant to be a member of the object that it works on, so that posting allocates
  /// nothing.
  class Task {
   public:
    /// `body` must not throw.
    explicit Task(std::function<void()> body) : body_(std::move(body)) {}

   private:
    friend TaskQueue;
    std::function<void()> body_;
    std::shared_ptr<Task> next_;
    bool wanted_ = false;  // Posted since it last began.
    bool running_ = false;
  };

  /// Own it by a `shared_ptr`. With no threads, tasks run only in `drain`.
  explicit TaskQueue(std::size_t max_threads) noexcept : max_threads_(max_threads) {}

  /// Starts the first thread if there is none. If the system later refuses more threads, tasks are
  /// then only delayed.
  void open();

  /// The task will run once from now on, however often it is posted until then. The queue keeps
  /// `owner` alive for that long.
  template <class Owner>
  void post(const std::shared_ptr<Owner>& owner, Task& task) noexcept {
    post(std::shared_ptr<Task>(owner, &task));
  }

  bool empty() const noexcept;

  /// Runs the tasks that wait now, on this thread. Those that they post are left, since a task
  /// that posts itself anew would keep the caller here for ever.
  void drain() noexcept;

  /// Finishes all tasks and ends the threads. Called from a task, it does not wait:
  /// the others might be waiting for that task.
  void close() noexcept;

 private:
  /// A thread that is inside a task; a node on its stack.
  struct ActiveThread {
    std::thread::id thread;
    ActiveThread* next;
  };

  void post(std::shared_ptr<Task> task) noexcept;
  void append(std::shared_ptr<Task> task) noexcept;
  void wake_a_thread() noexcept;
  void add_thread();
  bool in_task() const noexcept;
  void serve() noexcept;
  void run_first(std::unique_lock<std::mutex>& lock) noexcept;

  std::size_t max_threads_;
  mutable std::mutex mutex_;
  std::condition_variable posted_;
  std::shared_ptr<Task> first_;
  Task* last_ = nullptr;
  std::size_t waiting_ = 0;
  ActiveThread* active_ = nullptr;
  std::vector<std::thread> threads_;
  std::size_t idle_ = 0;  // Threads that are not in a task, those still starting included.
  bool closing_ = false;
  bool detached_ = false;
};

}  // namespace drywood
