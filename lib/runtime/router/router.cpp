#include "drywood/router.hpp"

#include <cmath>
#include <mutex>
#include <set>
#include <thread>
#include <unordered_map>
#include <utility>

#include "base/access.hpp"
#include "base/error.hpp"
#include "base/thread_pool.hpp"
#include "reply/reply_impl.hpp"
#include "router/routed_request.hpp"

namespace drywood {
namespace {

const RouterOptions& checked(const RouterOptions& options) {
  const auto require = [](bool holds, std::string_view field, std::string_view wanted, auto found) {
    if (holds) return;
    fail(ErrorCode::invalid_argument, "{}: expected {}, found {}", field, wanted, found);
  };
  const double share = options.escalated_share;
  const Time interval = options.probe_interval.count();
  const Time cooldown = options.cooldown.count();
  require(!options.endpoints.empty(), "endpoints", "at least 1", 0);
  require(share >= 0 && share <= 1, "escalated_share", "0 to 1", share);
  require(options.max_requests != 0, "max_requests", "at least 1", 0);
  require(options.max_attempts != 0, "max_attempts", "at least 1", 0);
  require(options.max_failures != 0, "max_failures", "at least 1", 0);
  require(interval >= 1, "probe_interval", "at least 1 ms", interval);
  require(cooldown >= 0, "cooldown", "0 ms or more", cooldown);
  return options;
}

[[noreturn]] void fail_as_late() {
  fail(ErrorCode::deadline_exceeded, "the deadline passed before the reply was complete");
}

}  // namespace

/// Workers run the requests, and block in remote endpoints and while a model loads. One more thread
/// ends replies at their deadlines, cancels the requests that all callers have left, and starts
/// health checks.
struct detail::RouterImpl {
 public:
  RouterImpl(const RouterOptions& options, std::shared_ptr<const Clock> clock)
      : max_requests_(checked(options).max_requests),
        merge_(options.merge_requests),
        probe_interval_(options.probe_interval.count()),
        registry_(std::make_shared<ReplyRegistry>(false, options.log, std::move(clock))),
        fleet_(std::make_shared<router::Fleet>(options, registry_)),
        workers_(std::make_shared<TaskQueue>(max_requests_)),
        next_probe_(fleet_->has_remotes() ? 0 : never) {}
  RouterImpl(const RouterImpl&) = delete;
  RouterImpl& operator=(const RouterImpl&) = delete;

  ~RouterImpl() {
    registry_->close();
    if (maintainer_.joinable()) maintainer_.join();
    cancel_deserted();
    fleet_->close();
    workers_->close();
    registry_->finish_callbacks();
  }

  void start() {
    registry_->open();
    workers_->open();
    maintainer_ = start_thread([this, step = ReplyRegistry::Step([this] { return maintain(); })] {
      registry_->run(step);
    });
  }

  Reply submit(Request request, RouteOptions route) noexcept {
    const auto reply = make_reply(registry_, request.options);
    if (!reply) return Access::make<Reply>(nullptr);
    const std::stop_token cancel = std::exchange(request.options.cancel, {});
    Status status = guard([&] {
      const auto allowed = std::exchange(request.options.deadline, std::nullopt);
      const Time deadline = allowed ? reply->submitted() + allowed->count() : never;
      if (std::isnan(deadline)) {
        fail(ErrorCode::invalid_argument, "deadline: expected a time, found NaN");
      }
      // This outlives the lock, since it may hold a callback of the host.
      const auto routed = std::make_shared<router::RoutedRequest>(
          fleet_, workers_, std::make_shared<ReplyLog>(registry_), std::move(request),
          std::move(route), merge_);
      if (cancel.stop_requested()) return reply->cancel();
      if (deadline <= registry_->clock().now()) fail_as_late();
      if (subscribe(*reply, routed, deadline)) routed->start();
      if (deadline != never) registry_->notify();
    });
    if (!status) reply->fail(std::move(status));
    reply->watch(cancel);
    return Access::make<Reply>(reply);
  }

  RouterStats stats() const {
    RouterStats stats = fleet_->stats();
    const Lock lock(mutex_);
    const ReplyRegistry::Counts counts = registry_->counts();
    stats.submitted = counts.submitted;
    stats.finished = counts.finished;
    stats.merged = merged_;
    return stats;
  }

  const std::shared_ptr<ReplyRegistry>& registry() const noexcept { return registry_; }

 private:
  struct Subscription {
    std::shared_ptr<router::RoutedRequest> request;
    Time deadline;
  };

  /// Makes the reply read the log of an equal request, or else that of `routed`, and then returns
  /// true. A request's priority cannot change once it is sent, so a more urgent one is not merged.
  bool subscribe(ReplyImpl& reply, const std::shared_ptr<router::RoutedRequest>& routed,
                 Time deadline) {
    const Lock lock(mutex_);
    if (!registry_->admit(reply, max_requests_)) {
      fail(ErrorCode::busy,
           "the router is busy: {} requests are unfinished, which is its max_requests; try again "
           "later",
           max_requests_);
    }
    Subscription& subscription = subscriptions_[&reply] = {routed, deadline};
    if (deadline != never) deadlines_.emplace(deadline, &reply);
    if (const auto twin = mergeable_.find(routed->key()); twin != mergeable_.end()) {
      if (twin->second->priorities() >= routed->priorities() &&
          twin->second->log().subscribe(reply)) {
        subscription.request = twin->second;
        ++merged_;
        return false;
      }
      mergeable_.erase(twin);
    }
    routed->log().subscribe(reply);
    if (!routed->key().empty()) mergeable_.emplace(routed->key(), routed);
    return true;
  }

  void cancel_deserted() noexcept {
    for (const auto& reply : registry_->take_ended()) {
      Lock lock(mutex_);
      const auto entry = subscriptions_.extract(reply.get());
      if (entry.empty()) continue;
      const auto& [request, deadline] = entry.mapped();
      deadlines_.erase({deadline, reply.get()});
      const bool deserted = request->log().closed();
      const auto listed = deserted ? mergeable_.find(request->key()) : mergeable_.end();
      if (listed != mergeable_.end() && listed->second == request) mergeable_.erase(listed);
      lock.unlock();
      if (deserted) request->cancel();
    }
  }

  NextStep maintain() noexcept {
    cancel_deserted();
    const Time now = registry_->clock().now();
    if (now >= next_probe_) {
      fleet_->start_probes();
      next_probe_ = now + probe_interval_;
    }
    const Lock lock(mutex_);
    if (registry_->take_pause_news()) {
      for (const auto& [reply, subscription] : subscriptions_) subscription.request->wake();
    }
    for (; !deadlines_.empty(); deadlines_.erase(deadlines_.begin())) {
      const auto [deadline, reply] = *deadlines_.begin();
      if (deadline > now) return {std::min(deadline, next_probe_)};
      reply->fail(guard(fail_as_late));
    }
    return {next_probe_};
  }

  const std::size_t max_requests_;
  const bool merge_;
  const Time probe_interval_;
  const std::shared_ptr<ReplyRegistry> registry_;
  const std::shared_ptr<router::Fleet> fleet_;
  const std::shared_ptr<TaskQueue> workers_;
  std::thread maintainer_;
  Time next_probe_;

  mutable std::mutex mutex_;  // Guards the rest. It is taken before the registry's.
  // The registry keeps a reply alive until it has been taken out of these.
  std::unordered_map<const ReplyImpl*, Subscription> subscriptions_;
  std::set<std::pair<Time, ReplyImpl*>> deadlines_;
  std::unordered_map<std::string_view, std::shared_ptr<router::RoutedRequest>> mergeable_;
  std::uint64_t merged_ = 0;
};

Router::Router(std::shared_ptr<detail::RouterImpl> impl) noexcept : impl_(std::move(impl)) {}

Router router::make_router(const RouterOptions& options, std::shared_ptr<const Clock> clock) {
  auto impl = make_shared_in_process<detail::RouterImpl>(options, std::move(clock));
  impl->start();
  return Access::make<Router>(std::move(impl));
}

Result<Router> Router::create(const RouterOptions& options) {
  return guard([&] { return router::make_router(options, std::make_shared<Clock>()); });
}

Reply Router::submit(Request request, RouteOptions route) noexcept {
  std::shared_ptr<detail::RouterImpl> impl;
  if (Status status = guard([&] { impl = hold_owner(impl_, "Router"); }); !status) {
    return orphan_reply(request.options, std::move(status));
  }
  return impl->submit(std::move(request), std::move(route));
}

Result<std::vector<Reply>> Router::submit(const Request& request, std::size_t n,
                                          const RouteOptions& route) {
  return submit_many(request, n, [&](Request own) { return submit(std::move(own), route); });
}

Result<RouterStats> Router::stats() const {
  return guard([&] {
    if (!impl_) fail(ErrorCode::invalid_argument, "this Router has been moved from");
    impl_->registry()->process().require("Router");
    return impl_->stats();
  });
}

}  // namespace drywood
