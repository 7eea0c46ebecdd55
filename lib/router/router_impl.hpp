// A router's requests in flight, and its threads.
#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <string_view>
#include <thread>
#include <unordered_map>
#include <utility>

#include "router/flight.hpp"

namespace drywood {

/// Each flight has a thread. One more, the keeper, ends replies at their deadlines, cancels the
/// flights that all callers have left, and starts health checks.
struct detail::RouterImpl {
 public:
  explicit RouterImpl(const RouterOptions& options);
  RouterImpl(const RouterImpl&) = delete;
  RouterImpl& operator=(const RouterImpl&) = delete;
  ~RouterImpl();

  void start();
  Reply submit(Request request, RouteOptions route) noexcept;
  RouterStats stats() const;
  const OwnerProcess& owner() const noexcept { return hub_->owner; }

 private:
  struct Seat {
    std::shared_ptr<router::Flight> flight;
    router::Time deadline;
  };

  void enlist(ReplyImpl& reply, const router::Flight& flight, const std::stop_token& cancel,
              router::Time deadline);
  ReplyImpl* displaced_by(const router::Flight& newcomer, const engine::Lock& lock) const;
  void board(const std::shared_ptr<ReplyImpl>& reply, const std::shared_ptr<router::Flight>& flight,
             router::Time deadline);
  void keep() noexcept;
  void unseat(ReplyImpl& reply) noexcept;
  router::Time expire(router::Time now) noexcept;

  const std::size_t max_requests_;
  const bool merge_;
  const router::Time probe_interval_;
  const std::shared_ptr<engine::Hub> hub_;
  const std::shared_ptr<router::Fleet> fleet_;
  const std::shared_ptr<engine::Lane> flights_;
  std::thread keeper_;
  bool new_deadline_ = false;  // Under the hub's mutex.

  mutable std::mutex mutex_;  // Guards the rest. It is taken before an audience's.
  // The hub keeps a reply alive until the keeper has taken it out of these.
  std::unordered_map<const ReplyImpl*, Seat> seats_;
  std::set<std::pair<router::Time, ReplyImpl*>> deadlines_;
  std::unordered_map<std::string_view, std::shared_ptr<router::Flight>> mergeable_;  // By key.
  std::uint64_t merged_ = 0;
};

}  // namespace drywood
