#include "router/fleet.hpp"

#include <algorithm>
#include <utility>

#include "base/access.hpp"
#include "base/error.hpp"
#include "base/reporter.hpp"
#include "engine/engine_impl.hpp"

namespace drywood::router {
namespace {

void check_endpoint(const EndpointOptions& options, std::size_t index) {
  if (options.model.empty()) {
    fail(ErrorCode::invalid_argument, "endpoints[{}].model: expected a name, found none", index);
  }
  const int given = (options.engine ? 1 : 0) + (options.path.empty() ? 0 : 1) +
                    (options.load ? 1 : 0) + (options.remote ? 1 : 0);
  if (given != 1) {
    fail(ErrorCode::invalid_argument,
         "endpoints[{}]: expected exactly one of engine, path, load and remote, found {}", index,
         given);
  }
  if (options.engine && !Access::impl(*options.engine)) {
    fail(ErrorCode::invalid_argument, "endpoints[{}].engine has been moved from", index);
  }
}

// `part` may come from a server, and so may hold any number.
void add_capped(std::size_t& sum, std::size_t part) noexcept {
  sum += std::min(part, SIZE_MAX - sum);
}

}  // namespace

bool interchangeable(const EndpointInfo& a, const EndpointInfo& b) noexcept {
  return !a.fingerprint.empty() && a.fingerprint == b.fingerprint && a.settings == b.settings;
}

Fleet::Member::Member(Fleet& fleet)
    : probing([&fleet, this] {
        const std::stop_token closing = fleet.closing_.get_token();
        if (!closing.stop_requested()) static_cast<void>(fleet.probe(*this, closing));
      }) {}

Fleet::Fleet(const RouterOptions& options, std::shared_ptr<ReplyRegistry> registry)
    : registry_(std::move(registry)),
      max_attempts_(options.max_attempts),
      engines_(options.memory, *registry_),
      probes_(std::make_shared<TaskQueue>(options.endpoints.size())) {
  const Breaker breaker(options.max_failures, options.cooldown.count());
  for (const EndpointOptions& endpoint : options.endpoints) {
    check_endpoint(endpoint, members_.size());
    const auto group = std::ranges::find(groups_, endpoint.model, &Group::name);
    const auto model = static_cast<std::size_t>(group - groups_.begin());
    if (group == groups_.end()) {
      const auto count =
          std::ranges::count(options.endpoints, endpoint.model, &EndpointOptions::model);
      groups_.push_back({endpoint.model,
                         {},
                         Balancer(static_cast<std::size_t>(count), breaker),
                         Escalator(options.escalated_share)});
    }
    add_member(endpoint, model);
    if (options.try_loading && !endpoint.remote && !endpoint.engine) {
      members_.back().info = engines_.try_loading(members_.back().slot);
    }
  }
  for (Group& group : groups_) refresh(group);
  if (!options.small_model.empty()) small_ = find_model(options.small_model);
}

void Fleet::add_member(const EndpointOptions& options, std::size_t model) {
  Group& group = groups_[model];
  const std::size_t replica = group.members.size();
  std::string name = options.name;
  if (name.empty()) {
    name = replica == 0 ? group.name : format_text("{}#{}", group.name, replica + 1);
  }
  if (std::ranges::find(members_, name, &Member::name) != members_.end()) {
    fail(ErrorCode::invalid_argument, "two endpoints are named {}; give each a name of its own",
         quote(name));
  }
  Member& member = members_.emplace_back(*this);
  member.name = std::move(name);
  member.model = model;
  member.replica = replica;
  member.remote = options.remote;
  if (member.remote) {
    has_remotes_ = true;
  } else {
    member.slot = engines_.add(member.name, options);
  }
  group.members.push_back(&member);
}

std::size_t Fleet::find_model(const std::string& name) const {
  if (name.empty()) return small_ == 0U && groups_.size() > 1 ? 1 : 0;
  const auto found = std::ranges::find(groups_, name, &Group::name);
  if (found != groups_.end()) return static_cast<std::size_t>(found - groups_.begin());
  std::string known;
  for (const Group& group : groups_) known += (known.empty() ? "" : ", ") + quote(group.name);
  fail(ErrorCode::not_found, "there is no model {}; the router has {}", quote(name), known);
}

bool Fleet::greedy(std::size_t model) const {
  const Lock lock(mutex_);
  return std::ranges::all_of(groups_[model].members, [](const Member* member) {
    return member->info && member->info->greedy;
  });
}

void Fleet::record_info(Member& member, const EndpointInfo& info) {
  member.info = info;
  groups_[member.model].balancer.report(member.replica, info);
}

void Fleet::refresh(Group& group) {
  for (Member* member : group.members) {
    if (member->remote) continue;
    if (const auto info = engines_.info(member->slot)) {
      record_info(*member, *info);
    } else {
      group.balancer.report_unloaded(member->replica);
      if (member->info) member->info->running = member->info->queued = 0;
    }
  }
}

std::unique_ptr<Fleet::Attempt> Fleet::choose(std::size_t model, const PromptHashes& prompt,
                                              std::vector<bool>& untried,
                                              const EndpointInfo* origin) {
  Group& group = groups_[model];
  auto attempt = std::make_unique<Attempt>(*this, prompt);
  const Lock lock(mutex_);
  refresh(group);
  for (const Member* member : group.members) {
    const bool differs =
        origin != nullptr && member->info && !interchangeable(*origin, *member->info);
    if (differs) untried[member->replica] = false;
  }
  const auto assignment = group.balancer.choose(prompt, untried, now());
  if (!assignment) return nullptr;
  untried[assignment->replica] = false;
  attempt->assignment_ = *assignment;
  attempt->member_ = group.members[assignment->replica];
  ++attempt->member_->requests;
  return attempt;
}

void Fleet::count_failover(bool replay) noexcept {
  const Lock lock(mutex_);
  ++counts_.failovers;
  if (replay) ++counts_.replays;
}

bool Fleet::escalates(std::size_t model, double confidence, bool rejected) noexcept {
  const Lock lock(mutex_);
  const bool escalate = groups_[model].escalator.judge(confidence, rejected);
  ++counts_.judged;
  if (escalate) ++counts_.escalated;
  return escalate;
}

Result<EndpointInfo> Fleet::probe(Member& member, const std::stop_token& cancel) noexcept {
  return guard([&] {
    const auto info = guard([&] { return unwrap(member.remote->probe(cancel)); });
    throw_if_cancelled(cancel);
    Lock lock(mutex_);
    Balancer& balancer = groups_[member.model].balancer;
    const bool was_up = balancer.state(member.replica) != EndpointState::down;
    if (info) {
      record_info(member, *info);
    } else {
      balancer.report_down(member.replica);
    }
    lock.unlock();
    if (info && !was_up) {
      registry_->log(LogLevel::info, format_text("router: {} is up again", quote(member.name)));
    } else if (!info && was_up) {
      registry_->log(LogLevel::warning, format_text("router: {} is down: {}", quote(member.name),
                                                    info.error().message));
    }
    return unwrap(info);
  });
}

void Fleet::start_probes() noexcept {
  for (Member& member : members_) {
    if (member.remote) probes_->post(shared_from_this(), member.probing);
  }
}

void Fleet::close() noexcept {
  closing_.request_stop();
  probes_->close();
}

ModelStatus Fleet::summarize(const Group& group) const {
  const EndpointInfo unknown;
  const auto info_of = [&](const Member* member) -> const EndpointInfo& {
    return member->info ? *member->info : unknown;
  };
  const EndpointInfo& first = info_of(group.members.front());
  ModelStatus status{.name = group.name,
                     .info = {first.fingerprint, first.settings, first.context, first.greedy}};
  EndpointInfo& all = status.info;
  for (const Member* member : group.members) {
    const EndpointInfo& info = info_of(member);
    if (!interchangeable(first, info)) all.fingerprint = all.settings = "";
    if (all.context == 0 || (info.context != 0 && info.context < all.context)) {
      all.context = info.context;
    }
    all.greedy = all.greedy && info.greedy;
    if (!group.balancer.available(member->replica, now())) continue;
    all.heat = status.available ? std::min(all.heat, info.heat) : info.heat;
    status.available = true;
    add_capped(all.running, info.running);
    add_capped(all.queued, info.queued);
    add_capped(all.max_running, info.max_running);
    add_capped(all.cache_tokens, info.cache_tokens);
  }
  return status;
}

RouterStats Fleet::stats() {
  // This must outlive the lock, since it may hold the last reference to an engine.
  RouterStats stats;
  const Lock lock(mutex_);
  stats = counts_;
  engines_.count(stats);
  for (Group& group : groups_) {
    refresh(group);
    stats.models.push_back(summarize(group));
  }
  for (const Member& member : members_) {
    const Balancer& balancer = groups_[member.model].balancer;
    stats.endpoints.push_back({.name = member.name,
                               .model = model_name(member.model),
                               .state = balancer.state(member.replica),
                               .info = member.info.value_or(EndpointInfo()),
                               .in_flight = balancer.in_flight(member.replica),
                               .requests = member.requests,
                               .failures = member.failures});
    if (!member.remote) stats.endpoints.back().engine = engines_.engine(member.slot);
  }
  return stats;
}

Fleet::Attempt::~Attempt() {
  if (member_ == nullptr) return;
  const Lock lock(fleet_.mutex_);
  balancer().end(assignment_, result_, fleet_.now());
  if (result_ == AttemptResult::failed) ++member_->failures;
}

bool Fleet::Attempt::take_ready_engine() {
  if (local()) engine_ = fleet_.engines_.acquire_if_loaded(member_->slot);
  return engine_ && !engine().registry()->host_steps();
}

EndpointInfo Fleet::Attempt::open(const std::stop_token& cancel) {
  std::optional<EndpointInfo> info;
  if (member_->remote) {
    Lock lock(fleet_.mutex_);
    if (balancer().state(member_->replica) != EndpointState::down) info = member_->info;
    lock.unlock();
    if (!info) info = unwrap(fleet_.probe(*member_, cancel));
  } else {
    if (!engine_) engine_ = fleet_.engines_.acquire(member_->slot, cancel);
    info = describe(*engine_);
    const Lock lock(fleet_.mutex_);
    fleet_.record_info(*member_, *info);
  }
  assignment_.sent = fleet_.now();
  return *std::move(info);
}

void Fleet::Attempt::first_text() noexcept {
  const Lock lock(fleet_.mutex_);
  balancer().first_text(assignment_, fleet_.now());
}

void Fleet::Attempt::answered(const Completion& reply) {
  result_ = AttemptResult::answered;
  const Lock lock(fleet_.mutex_);
  balancer().remember(member_->replica, prompt_, reply, fleet_.now());
}

void Fleet::Attempt::failed(const Error& error) {
  result_ = AttemptResult::failed;
  fleet_.registry_->log(LogLevel::warning, "router: " + error.message);
}

}  // namespace drywood::router
