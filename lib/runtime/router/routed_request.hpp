// One routed request, from its class to its answer.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>

#include "router/failover.hpp"
#include "router/fleet.hpp"

namespace drywood::router {

/// Asks one model, or for an `automatic` request perhaps two in turn, and writes the answer to a
/// log that any number of callers read. It runs as a task of the router's workers whenever it has
/// something to do. Own it by a `shared_ptr`.
class RoutedRequest : public std::enable_shared_from_this<RoutedRequest> {
 public:
  /// Checks the request, which has no callbacks, `cancel` or deadline: those are each caller's own.
  RoutedRequest(std::shared_ptr<Fleet> fleet, std::shared_ptr<TaskQueue> workers,
                std::shared_ptr<ReplyLog> log, Request request, RouteOptions options,
                bool may_merge);

  /// Equal for requests that may share an answer, and empty for one that may not.
  const std::string& key() const noexcept { return key_; }
  /// Both priorities, in the order in which they count.
  std::pair<int, int> priorities() const noexcept {
    return {request_.options.priority, request_.options.tenant_priority};
  }
  ReplyLog& log() noexcept { return *log_; }

  /// Does not wait. From now on the request keeps itself alive until it has ended its log.
  void start() noexcept;
  /// Has it look again at what there is to do, as after a pause of its log.
  void wake() noexcept { workers_->post(shared_from_this(), task_); }
  /// Runs the endpoint's stop callbacks, so call it with no lock held.
  void cancel() noexcept { cancel_.request_stop(); }

 private:
  void resume() noexcept;
  std::optional<Completion> advance();
  void finish(Lock& lock, Completion outcome) noexcept;
  void ask(std::size_t model, bool to_judge);
  bool escalates(Completion& answer);
  bool host_rejects(const Completion& answer) const;
  Completion release(Completion answer);
  bool repeatable() const;

  const std::shared_ptr<Fleet> fleet_;
  const std::shared_ptr<TaskQueue> workers_;
  const std::shared_ptr<ReplyLog> log_;
  Request request_;
  RouteOptions options_;
  const std::size_t model_;  // The one that was asked for.
  std::string key_;
  std::stop_source cancel_;
  TaskQueue::Task task_{[this] { resume(); }};

  std::mutex mutex_;  // Guards the rest, since a worker may come before `start` has returned.
  std::shared_ptr<RoutedRequest> self_;
  Route route_;
  bool judging_ = false;                // The small model is being asked, and its answer held back.
  std::optional<Completion> fallback_;  // That answer, in case the large model gives none.
  std::optional<Failover> failover_;
};

}  // namespace drywood::router
