// One routed request, from its class to its answer.
#pragma once

#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>

#include "router/audience.hpp"
#include "router/errand.hpp"
#include "router/fleet.hpp"

namespace drywood::router {

/// It runs as one task of a lane, and waits there for its endpoints.
class Flight {
 public:
  /// Checks the request, which has no callbacks, `cancel` or deadline: those are each caller's own.
  Flight(std::shared_ptr<Fleet> fleet, Request request, RouteOptions options, bool may_merge);

  /// Equal for requests that may share a flight, and empty for one that may not.
  const std::string& key() const noexcept { return key_; }
  const std::string& tenant() const noexcept { return request_.options.tenant; }
  /// Both priorities, in the order in which they count.
  std::pair<int, int> priority() const noexcept {
    return {request_.options.priority, request_.options.tenant_priority};
  }
  Audience& audience() noexcept { return audience_; }
  engine::Lane::Task& task() noexcept { return task_; }
  /// Runs the endpoint's stop callbacks, so call it with no lock held.
  void cancel() noexcept { cancel_.request_stop(); }

 private:
  void run() noexcept;
  Completion answer();
  Completion answer_automatically(std::size_t small);
  Completion keep(Completion answer, const Route& route);
  bool host_rejects(const Completion& answer) const;
  Completion ask(std::size_t model);
  Completion ask(std::size_t model, Delivery delivery);
  bool repeatable() const;
  std::string make_key() const;

  const std::shared_ptr<Fleet> fleet_;
  Request request_;
  RouteOptions options_;
  const std::size_t model_;  // The one that was asked for.
  const std::optional<std::uint64_t> seed_;
  std::string key_;
  Audience audience_;
  std::stop_source cancel_;
  Route route_;
  engine::Lane::Task task_{[this] { run(); }};
};

}  // namespace drywood::router
