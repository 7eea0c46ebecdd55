#include "base/task_queue.hpp"

#include <utility>

#include "base/error.hpp"
#include "base/thread_pool.hpp"

namespace drywood {

void TaskQueue::open() {
  const std::lock_guard lock(mutex_);
  if (max_threads_ != 0 && threads_.empty()) add_thread();
}

void TaskQueue::add_thread() {
  threads_.reserve(threads_.size() + 1);  // A running thread must not be lost to a failure.
  threads_.push_back(start_thread([self = shared_from_this()] { self->serve(); }));
  ++idle_;
  if (detached_) threads_.back().detach();
}

// Makes sure that a thread will come for the first task, if there may be one more.
void TaskQueue::wake_a_thread() noexcept {
  if (idle_ != 0) {
    posted_.notify_one();
  } else if (threads_.size() < max_threads_) {
    // If this fails, a busy thread runs the task later.
    static_cast<void>(guard([&] { add_thread(); }));
  }
}

void TaskQueue::append(std::shared_ptr<Task> task) noexcept {
  Task* const added = task.get();
  (first_ ? last_->next_ : first_) = std::move(task);
  last_ = added;
  ++waiting_;
}

void TaskQueue::post(std::shared_ptr<Task> task) noexcept {
  const std::lock_guard lock(mutex_);
  if (std::exchange(task->wanted_, true) || task->running_) return;
  append(std::move(task));
  wake_a_thread();
}

void TaskQueue::run_first(std::unique_lock<std::mutex>& lock) noexcept {
  std::shared_ptr<Task> task = std::move(first_);
  first_ = std::move(task->next_);
  --waiting_;
  ActiveThread active{std::this_thread::get_id(), active_};
  active_ = &active;
  task->wanted_ = false;
  task->running_ = true;
  if (first_) wake_a_thread();  // This task may be slow.
  lock.unlock();
  task->body_();
  lock.lock();
  task->running_ = false;
  if (task->wanted_) {
    append(std::move(task));
  } else {
    lock.unlock();
    task.reset();
    lock.lock();
  }
  ActiveThread** link = &active_;
  while (*link != &active) link = &(*link)->next;
  *link = active.next;
  if (closing_) posted_.notify_all();
}

bool TaskQueue::in_task() const noexcept {
  const ActiveThread* active = active_;
  while (active != nullptr && active->thread != std::this_thread::get_id()) active = active->next;
  return active != nullptr;
}

void TaskQueue::serve() noexcept {
  std::unique_lock lock(mutex_);
  while (true) {
    posted_.wait(lock, [&] { return first_ || closing_; });
    --idle_;
    if (!first_) return;
    run_first(lock);
    ++idle_;
  }
}

bool TaskQueue::empty() const noexcept {
  const std::lock_guard lock(mutex_);
  return !first_;
}

void TaskQueue::drain() noexcept {
  std::unique_lock lock(mutex_);
  for (std::size_t left = waiting_; left > 0 && first_; --left) run_first(lock);
  // A task that closed the queue may have been posted again, and nobody would come back for it.
  while (closing_ && first_) run_first(lock);
}

void TaskQueue::close() noexcept {
  std::unique_lock lock(mutex_);
  closing_ = true;
  posted_.notify_all();
  detached_ = in_task();
  while (max_threads_ == 0 && (first_ || (active_ != nullptr && !detached_))) {
    if (first_) {
      run_first(lock);
    } else {
      posted_.wait(lock);
    }
  }
  if (detached_) {
    for (std::thread& thread : threads_) thread.detach();
    return;
  }
  while (!threads_.empty()) {  // The remaining tasks may start more.
    std::thread thread = std::move(threads_.back());
    threads_.pop_back();
    lock.unlock();
    thread.join();
    lock.lock();
  }
}

}  // namespace drywood
