// A router's endpoints, grouped by model, with each model's balancer and escalator.
#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "base/access.hpp"
#include "router/balancer.hpp"
#include "router/engine_cache.hpp"
#include "router/escalator.hpp"

namespace drywood::router {

/// As `Router::create`, but throws, and times the replicas by `clock`.
Router make_router(const RouterOptions& options, std::shared_ptr<const Clock> clock);

/// Whether one of the two may finish a reply that the other began.
bool interchangeable(const EndpointInfo& a, const EndpointInfo& b) noexcept;

/// It is thread-safe, and must be owned by a `shared_ptr`. Models are identified by their index.
class Fleet : public std::enable_shared_from_this<Fleet> {
 public:
  class Attempt;

  /// Checks the endpoints.
  Fleet(const RouterOptions& options, std::shared_ptr<ReplyRegistry> registry);

  /// Returns the default model for an empty name, and throws for an unknown one.
  std::size_t find_model(const std::string& name) const;
  std::optional<std::size_t> small_model() const noexcept { return small_; }
  const std::string& model_name(std::size_t model) const noexcept { return groups_[model].name; }
  std::size_t replicas(std::size_t model) const noexcept { return groups_[model].members.size(); }
  std::size_t max_attempts() const noexcept { return max_attempts_; }
  /// Whether a request that sets no temperature is known to be greedy on every replica.
  bool greedy(std::size_t model) const;

  /// Chooses a replica among those marked in `untried`, and clears its mark. With `origin`, it
  /// skips replicas that are known not to be interchangeable with that. Returns null if none is
  /// left. `prompt` must outlive the attempt.
  std::unique_ptr<Attempt> choose(std::size_t model, const PromptHashes& prompt,
                                  std::vector<bool>& untried, const EndpointInfo* origin);
  void count_failover(bool replay) noexcept;
  /// Whether the small model's answer goes on to `model`.
  bool escalates(std::size_t model, double confidence, bool rejected) noexcept;

  bool has_remotes() const noexcept { return has_remotes_; }
  /// Starts a health check of every remote endpoint, and returns at once.
  void start_probes() noexcept;
  /// Cancels the health checks, and waits for them.
  void close() noexcept;

  /// Sets every field except the counts of requests.
  RouterStats stats();

 private:
  struct Member {
    explicit Member(Fleet& fleet);

    std::string name;
    std::size_t model = 0;
    std::size_t replica = 0;  // Its index among the replicas of its model.
    std::shared_ptr<Endpoint> remote;
    std::size_t slot = 0;  // Its slot in the engine cache, if it is local.
    TaskQueue::Task probing;

    std::optional<EndpointInfo> info;  // Its latest report.
    std::uint64_t requests = 0;
    std::uint64_t failures = 0;
  };
  struct Group {
    std::string name;
    std::vector<Member*> members;
    Balancer balancer;
    Escalator escalator;
  };

  Time now() const noexcept { return registry_->clock().now(); }
  void add_member(const EndpointOptions& options, std::size_t model);
  Result<EndpointInfo> probe(Member& member, const std::stop_token& cancel) noexcept;
  void record_info(Member& member, const EndpointInfo& info);
  void refresh(Group& group);
  ModelStatus summarize(const Group& group) const;

  const std::shared_ptr<ReplyRegistry> registry_;
  const std::size_t max_attempts_;
  EngineCache engines_;
  std::deque<Member> members_;
  std::vector<Group> groups_;
  std::optional<std::size_t> small_;
  bool has_remotes_ = false;
  const std::shared_ptr<TaskQueue> probes_;
  std::stop_source closing_;

  /// Guards the balancers, the escalators, and the members' reports and counters. No code of the
  /// host runs under it. It is taken before the engine cache's lock.
  mutable std::mutex mutex_;
  RouterStats counts_;
};

/// One attempt to run a request on one replica. It counts as declined unless `answered` or `failed`
/// is called.
class Fleet::Attempt {
 public:
  Attempt(Fleet& fleet, const PromptHashes& prompt) noexcept : fleet_(fleet), prompt_(prompt) {}
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;
  ~Attempt();

  const std::string& name() const noexcept { return member_->name; }
  bool local() const noexcept { return !member_->remote; }

  /// Takes the engine if it is local, loaded and has its own thread, so that `open` will not wait.
  bool take_ready_engine();
  /// Loads the engine, or checks an upstream that is not known to be up.
  EndpointInfo open(const std::stop_token& cancel);
  /// These require `open`.
  detail::EngineImpl& engine() const noexcept { return *Access::impl(*engine_); }
  Endpoint& remote() const noexcept { return *member_->remote; }

  void first_text() noexcept;
  void answered(const Completion& reply);
  void failed(const Error& error);

 private:
  friend Fleet;
  Balancer& balancer() const noexcept { return fleet_.groups_[member_->model].balancer; }

  Fleet& fleet_;
  const PromptHashes& prompt_;
  Member* member_ = nullptr;
  Assignment assignment_;
  AttemptResult result_ = AttemptResult::declined;
  std::shared_ptr<Engine> engine_;
};

}  // namespace drywood::router
