#include "router/router_impl.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "base/access.hpp"
#include "base/error.hpp"
#include "base/tenant.hpp"
#include "base/thread_pool.hpp"

namespace drywood {
namespace {

using router::Time;

constexpr Time never = std::numeric_limits<Time>::infinity();
// A longer wait is made in parts, since a clock's ticks might overflow.
constexpr Time longest_wait = 3'600'000;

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

struct Occupant {
  detail::ReplyImpl* reply;
  const router::Flight* flight;
};

/// Keeps only the candidates whose owner has the most. Among equal owners it takes the first.
template <class Owner>
void keep_largest(std::vector<Occupant>& candidates, const Owner& owner_of) {
  std::unordered_map<std::string_view, std::size_t> counts;
  const auto owner = [&](const Occupant& one) { return owner_of(one.flight->tenant()); };
  for (const Occupant& one : candidates) ++counts[owner(one)];
  const auto fewer = [&](const Occupant& a, const Occupant& b) {
    return counts[owner(a)] < counts[owner(b)];
  };
  const std::string_view largest =
      owner(*std::max_element(candidates.begin(), candidates.end(), fewer));
  std::erase_if(candidates, [&](const Occupant& one) { return owner(one) != largest; });
}

}  // namespace

using detail::RouterImpl;

RouterImpl::RouterImpl(const RouterOptions& options)
    : max_requests_(checked(options).max_requests),
      merge_(options.merge_requests),
      probe_interval_(options.probe_interval.count()),
      hub_(std::make_shared<engine::Hub>(true, options.log)),
      fleet_(std::make_shared<router::Fleet>(options, hub_)),
      flights_(std::make_shared<engine::Lane>(max_requests_)) {}

void RouterImpl::start() {
  hub_->callbacks->open();
  flights_->open();
  keeper_ = start_thread([this] { keep(); });
}

RouterImpl::~RouterImpl() {
  {
    const engine::Lock lock(hub_->mutex);
    hub_->closing = true;
    while (!hub_->live.empty()) hub_->live.front()->cancel(lock);
    hub_->changed.notify_all();
  }
  if (keeper_.joinable()) keeper_.join();  // It has cancelled every flight by then.
  fleet_->close();
  flights_->close();
  hub_->callbacks->close();
}

Reply RouterImpl::submit(Request request, RouteOptions route) noexcept {
  const auto made = guard([&] { return make_shared_in_process<ReplyImpl>(hub_, request.options); });
  if (!made) return Access::make<Reply>(nullptr);
  const std::shared_ptr<ReplyImpl>& reply = *made;
  const std::stop_token cancel = std::exchange(request.options.cancel, {});
  {
    const engine::Lock lock(hub_->mutex);
    ++hub_->submitted;
  }
  Status status = guard([&] {
    const auto allowed = std::exchange(request.options.deadline, std::nullopt);
    const Time deadline = allowed ? router::time_now() + allowed->count() : never;
    if (std::isnan(deadline)) {
      fail(ErrorCode::invalid_argument, "deadline: expected a time, found NaN");
    }
    // Made before the lock and dropped after it, since it may hold a callback of the host.
    const auto flight =
        std::make_shared<router::Flight>(fleet_, std::move(request), std::move(route), merge_);
    const std::lock_guard lock(mutex_);
    enlist(*reply, *flight, cancel, deadline);
    board(reply, flight, deadline);
  });
  if (status) {
    reply->watch(cancel);
  } else if (status.error().code == ErrorCode::cancelled) {
    reply->cancel();
  } else {
    reply->end(std::move(status));
  }
  return Access::make<Reply>(reply);
}

// Null if the newcomer's own tenant would have as many requests as any other.
detail::ReplyImpl* RouterImpl::displaced_by(const router::Flight& newcomer,
                                            const engine::Lock& /*lock*/) const {
  std::vector<Occupant> candidates{{nullptr, &newcomer}};  // The newest come first.
  for (auto reply = hub_->live.rbegin(); reply != hub_->live.rend(); ++reply) {
    const auto seat = seats_.find(reply->get());
    if (seat == seats_.end()) continue;
    const router::Flight* flight = seat->second.flight.get();
    if (flight->priority().first > newcomer.priority().first) continue;
    candidates.push_back({reply->get(), flight});
  }
  keep_largest(candidates, tenant_group);
  keep_largest(candidates, [](std::string_view name) { return name; });
  if (candidates.front().reply == nullptr) return nullptr;
  const auto less_urgent = [](const Occupant& a, const Occupant& b) {
    return a.flight->priority() < b.flight->priority();
  };
  return std::min_element(candidates.begin(), candidates.end(), less_urgent)->reply;
}

void RouterImpl::enlist(ReplyImpl& reply, const router::Flight& flight,
                        const std::stop_token& cancel, Time deadline) {
  if (cancel.stop_requested()) fail(ErrorCode::cancelled, "cancelled");
  if (deadline <= router::time_now()) fail_as_late();
  const engine::Lock lock(hub_->mutex);
  if (hub_->closing) fail(ErrorCode::cancelled, "cancelled");
  if (hub_->live.size() >= max_requests_) {
    ReplyImpl* const displaced = displaced_by(flight, lock);
    if (displaced == nullptr) {
      fail(ErrorCode::busy,
           "the router is busy: {} requests are unfinished, which is its max_requests; try again "
           "later",
           hub_->live.size());
    }
    displaced->end(lock, Error{ErrorCode::busy,
                               "the router is busy, and gave this request's place to a tenant that "
                               "had fewer; try again later"});
  }
  reply.enlist(lock);
  if (deadline == never) return;
  new_deadline_ = true;
  hub_->changed.notify_all();
}

// A flight's priority cannot change once it is sent, so a more urgent caller starts its own.
void RouterImpl::board(const std::shared_ptr<ReplyImpl>& reply,
                       const std::shared_ptr<router::Flight>& flight, Time deadline) {
  Seat& seat = seats_[reply.get()] = {flight, deadline};
  if (deadline != never) deadlines_.emplace(deadline, reply.get());
  if (const auto twin = mergeable_.find(flight->key()); twin != mergeable_.end()) {
    if (twin->second->priority() >= flight->priority() && twin->second->audience().join(reply)) {
      seat.flight = twin->second;
      ++merged_;
      return;
    }
    mergeable_.erase(twin);
  }
  flight->audience().join(reply);
  if (!flight->key().empty()) mergeable_.emplace(flight->key(), flight);
  flights_->post(flight, flight->task());
}

void RouterImpl::unseat(ReplyImpl& reply) noexcept {
  std::unique_lock lock(mutex_);
  const auto found = seats_.find(&reply);
  if (found == seats_.end()) return;
  const Seat seat = std::move(found->second);
  seats_.erase(found);
  deadlines_.erase({seat.deadline, &reply});
  const bool deserted = seat.flight->audience().leave(reply);
  const auto listed = deserted ? mergeable_.find(seat.flight->key()) : mergeable_.end();
  if (listed != mergeable_.end() && listed->second == seat.flight) mergeable_.erase(listed);
  lock.unlock();
  if (deserted) seat.flight->cancel();
}

// Returns the next deadline.
Time RouterImpl::expire(Time now) noexcept {
  const std::lock_guard lock(mutex_);
  for (; !deadlines_.empty(); deadlines_.erase(deadlines_.begin())) {
    const auto [deadline, reply] = *deadlines_.begin();
    if (deadline > now) return deadline;
    reply->end(guard(fail_as_late));
  }
  return never;
}

void RouterImpl::keep() noexcept {
  Time next_probe = fleet_->has_remotes() ? 0 : never;
  const auto called = [&] { return hub_->closing || new_deadline_ || !hub_->ended.empty(); };
  for (bool closing = false; !closing;) {
    const Time now = router::time_now();
    if (now >= next_probe) {
      fleet_->start_probes();
      next_probe = now + probe_interval_;
    }
    const Time next = std::min(expire(now), next_probe);

    engine::ReplyList ended;
    engine::Lock lock(hub_->mutex);
    if (next == never) {
      hub_->changed.wait(lock, called);
    } else {
      hub_->changed.wait_for(lock, Milliseconds(std::min(next - now, longest_wait)), called);
    }
    closing = hub_->closing;
    new_deadline_ = false;
    ended.swap(hub_->ended);
    lock.unlock();
    for (const auto& reply : ended) unseat(*reply);
  }
}

RouterStats RouterImpl::stats() const {
  RouterStats stats = fleet_->stats();
  const std::lock_guard lock(mutex_);
  const engine::Lock hub_lock(hub_->mutex);
  stats.submitted = hub_->submitted;
  stats.finished = hub_->finished;
  stats.merged = merged_;
  return stats;
}

}  // namespace drywood
