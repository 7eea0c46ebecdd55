#include "router/routed_request.hpp"

#include <utility>

#include "base/error.hpp"
#include "request/fields.hpp"

namespace drywood::router {
namespace {

// Every replica must draw the same tokens, so the router chooses the seed, in the 31 bits that any
// server takes. A greedy request stays unseeded, so that its engine can merge it with others.
std::optional<std::uint64_t> fixed_seed(const SamplingOptions& sampling) {
  const SamplingOptions resolved = resolve_sampling(sampling);
  if (sampling.seed || sampling.temperature == 0.0F) return sampling.seed;
  return resolved.seed.value_or(0) & INT32_MAX;
}

}  // namespace

RoutedRequest::RoutedRequest(std::shared_ptr<Fleet> fleet, std::shared_ptr<TaskQueue> workers,
                             std::shared_ptr<ReplyLog> log, Request request, RouteOptions options,
                             bool may_merge)
    : fleet_(std::move(fleet)),
      workers_(std::move(workers)),
      log_(std::move(log)),
      request_(std::move(request)),
      options_(std::move(options)),
      model_(fleet_->find_model(options_.model)) {
  check_tools(request_);
  // An adapter fits only the model that was named.
  if (fleet_->small_model().value_or(model_) == model_ || request_.options.adapter) {
    options_.request_class = RequestClass::core;
  }
  if (options_.request_class != RequestClass::automatic) {
    options_.accept = nullptr;
  } else if (!request_.tokens.empty() || !request_.options.stop_tokens.empty() ||
             !request_.options.logit_bias.empty() || request_.options.process_logits) {
    fail(ErrorCode::invalid_argument,
         "an automatic request cannot hold token ids, which belong to one model; give text");
  }
  if (may_merge && !options_.accept && !request_.options.process_logits && repeatable()) {
    key_ = format_text("{} {} {} ", model_, static_cast<int>(options_.request_class),
                       options_.stream) +
           merge_key(request_);
  }
  request_.options.sampling.seed = fixed_seed(request_.options.sampling);
  request_.options.cancel = cancel_.get_token();
}

bool RoutedRequest::repeatable() const {
  const SamplingOptions& sampling = request_.options.sampling;
  if (sampling.seed) return true;
  if (sampling.temperature) return *sampling.temperature == 0;
  const RequestClass kind = options_.request_class;
  return (kind == RequestClass::non_core || fleet_->greedy(model_)) &&
         (kind == RequestClass::core || fleet_->greedy(fleet_->small_model().value_or(model_)));
}

void RoutedRequest::start() noexcept {
  Lock lock(mutex_);
  self_ = shared_from_this();
  const RequestClass kind = options_.request_class;
  if (kind == RequestClass::non_core) route_.reason = RouteReason::non_core;
  if (kind == RequestClass::automatic) route_.reason = RouteReason::confident;
  Status status = guard([&] {
    const std::size_t small = fleet_->small_model().value_or(model_);
    ask(kind == RequestClass::core ? model_ : small, kind == RequestClass::automatic);
    failover_->start();
  });
  if (!status) finish(lock, {std::move(status)});
}

void RoutedRequest::ask(std::size_t model, bool to_judge) {
  Request request = request_;
  if (to_judge) request.options.logprobs = true;  // They are the measure of its confidence.
  const Delivery usual = options_.stream ? Delivery::streamed : Delivery::whole;
  judging_ = to_judge;
  failover_.emplace(*fleet_, model, std::move(request), *log_, to_judge ? Delivery::none : usual,
                    route_, [this] { wake(); });
}

void RoutedRequest::resume() noexcept {
  Lock lock(mutex_);
  if (!self_) return;
  std::optional<Completion> outcome;
  if (Status status = guard([&] { outcome = advance(); }); !status) {
    outcome = Completion{std::move(status)};
  }
  if (outcome) finish(lock, *std::move(outcome));
}

void RoutedRequest::finish(Lock& lock, Completion outcome) noexcept {
  failover_.reset();  // First, so that a caller who sees the end sees the replica free again.
  log_->adopt(std::move(outcome));
  self_.reset();
  lock.unlock();
  // The callback may hold the last router, whose other threads could not wait for themselves.
  options_.accept = nullptr;
}

std::optional<Completion> RoutedRequest::advance() {
  std::optional<Completion> answer = failover_->resume();
  if (answer && judging_) {
    failover_.reset();
    if (!escalates(*answer)) return release(*std::move(answer));
    if (route_.reason == RouteReason::low_confidence) fallback_ = std::move(answer);
    ask(model_, false);
    answer = failover_->resume();
  }
  if (!answer || answer->status || !fallback_ || failover_->committed()) return answer;
  fallback_->route.reason = RouteReason::large_failed;
  fallback_->route.attempts = route_.attempts;
  return release(*std::move(fallback_));
}

// Judges the small model's answer, notes its route in it, and notes in `route_` why it is not kept.
bool RoutedRequest::escalates(Completion& answer) {
  if (!answer.status) {
    route_.reason = RouteReason::small_failed;
    return true;
  }
  route_.confidence = confidence_of(answer);
  answer.route = route_;
  const bool rejected = host_rejects(answer);
  if (!fleet_->escalates(model_, route_.confidence.value_or(0), rejected)) return false;
  route_.reason = rejected ? RouteReason::rejected : RouteReason::low_confidence;
  return true;
}

bool RoutedRequest::host_rejects(const Completion& answer) const {
  if (!options_.accept) return false;
  const auto accepted = guard([&] { return options_.accept(answer); });
  if (accepted) return !*accepted;
  fail(ErrorCode::internal, "the accept callback threw {}", quote(accepted.error().message));
}

// Gives the callers an answer that was held back.
Completion RoutedRequest::release(Completion answer) {
  log_->set_route(answer.route, request_.options.sampling.seed.value_or(0));
  log_->extend(answer);
  if (!request_.options.logprobs && request_.options.top_logprobs == 0) answer.logprobs.clear();
  return answer;
}

}  // namespace drywood::router
