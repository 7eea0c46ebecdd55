#include "router/balancer.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

namespace drywood::router {
namespace {

// These are assumed until they have been measured or reported.
constexpr Time default_token_time = 2;
constexpr Time default_reply_time = 2000;
constexpr Time default_load_time = 2000;
constexpr double default_token_bytes = 4;
constexpr std::size_t default_slots = 8;
constexpr std::size_t default_cache_tokens = 32768;

// Costs in units of prompt tokens: the fixed cost of a request, that of each running request, and
// that of the step in progress.
constexpr double request_tokens = 16;
constexpr double stream_tokens = 8;
constexpr double step_tokens = 256;
// This many running requests halve the speed of prefill.
constexpr double halving_streams = 16;

constexpr double sample_keep = 0.95;
// Samples fade with age. Otherwise a replica that was slow once would never be chosen or measured
// again.
constexpr Time sample_half_life = 60'000;
// Limits the `PrefixTracker` to about 4 MB for each replica, whatever cache size the replica
// claims.
constexpr double max_remembered_blocks = 65536;

}  // namespace

double MovingAverage::decay(Time now) const noexcept {
  return std::exp2(std::min(updated_ - now, 0.0) / sample_half_life);
}

void MovingAverage::add(double numerator, double denominator, Time now) noexcept {
  const double keep = sample_keep * decay(now);
  numerator_ = keep * numerator_ + numerator;
  denominator_ = keep * denominator_ + denominator;
  updated_ = now;
}

double MovingAverage::value(double prior, double weight, Time now) const noexcept {
  const double keep = decay(now);
  return (keep * numerator_ + prior * weight) / (keep * denominator_ + weight);
}

Balancer::Balancer(std::size_t replicas, const Breaker& breaker)
    : replicas_(replicas, Replica(breaker)) {}

void Balancer::report(std::size_t replica, const EndpointInfo& info) noexcept {
  Replica& own = replicas_[replica];
  const std::size_t load = info.running + info.queued;
  own.external = load - std::min(load, own.in_flight);
  own.slots = info.max_running;
  own.cache_tokens = info.cache_tokens;
  own.heat = info.heat > 0 ? std::min(info.heat, 1.0) : 0;
  // Requests that failed while it was down must not keep a restarted server out.
  if (std::exchange(own.down, false)) own.breaker.end_pause();
  own.unloaded = false;
}

void Balancer::report_down(std::size_t replica) noexcept { replicas_[replica].down = true; }

void Balancer::report_unloaded(std::size_t replica) noexcept {
  Replica& own = replicas_[replica];
  // Clear only when it becomes unloaded, since the prompts that are sent while it loads will be
  // cached.
  if (!std::exchange(own.unloaded, true)) own.prefixes.clear();
  own.external = 0;
}

double Balancer::token_bytes(Time now) const noexcept {
  return token_bytes_.value(default_token_bytes, request_tokens, now);
}

std::size_t Balancer::capacity(const Replica& replica, Time now) const noexcept {
  const std::size_t tokens =
      replica.cache_tokens != 0 ? replica.cache_tokens : default_cache_tokens;
  const double blocks = static_cast<double>(tokens) * token_bytes(now) / block_bytes;
  return static_cast<std::size_t>(std::min(blocks, max_remembered_blocks));
}

Balancer::Forecast Balancer::forecast(const Replica& replica, const PromptHashes& prompt,
                                      Time now) const noexcept {
  Forecast made;
  const std::size_t known = replica.unloaded ? 0 : replica.prefixes.known_bytes(prompt);
  made.tokens = static_cast<double>(prompt.bytes() - known) / token_bytes(now);

  const auto slots = static_cast<double>(replica.slots != 0 ? replica.slots : default_slots);
  const double load =
      static_cast<double>(replica.in_flight) + static_cast<double>(replica.external);
  const double streams = std::min(load, slots);
  double work = request_tokens + made.tokens + stream_tokens * streams;
  // An engine interleaves prompts or runs the shortest first, so a longer prompt delays this one by
  // at most this one's length, or one step.
  for (const double other : replica.prefilling) {
    work += std::min(other, std::max(made.tokens, step_tokens));
  }
  work *= (1 + streams / halving_streams) * (1 + replica.heat);

  const Time typical = token_time_.value(default_token_time, request_tokens, now);
  made.time = work * replica.token_time.value(typical, step_tokens, now);
  // Its prefill also delays each running request, and about one future request. Without this term,
  // new chats crowd onto the few replicas that have their system prompt, and evict the older chats.
  made.delay_to_others = (streams + 1) * made.tokens * typical;
  if (replica.unloaded) made.time += default_load_time;
  if (load < slots) {
    made.work = work;
  } else {
    made.time += (load - slots + 1) / slots * reply_time_.value(default_reply_time, 0.1, now);
  }
  return made;
}

std::optional<Assignment> Balancer::choose(const PromptHashes& prompt,
                                           const std::vector<bool>& eligible, Time now) {
  std::optional<Assignment> best;
  std::tuple<bool, Time, std::uint64_t> best_rank;
  for (std::size_t i = 0; i < replicas_.size(); ++i) {
    const Replica& replica = replicas_[i];
    if (!eligible[i] || !replica.breaker.allows(now)) continue;
    const Forecast made = forecast(replica, prompt, now);
    const std::tuple rank(replica.down, made.time + made.delay_to_others, replica.turn);
    if (best && rank >= best_rank) continue;
    best = {.replica = i, .tokens = made.tokens, .work = made.work, .sent = now};
    best_rank = rank;
  }
  if (!best) return best;
  Replica& chosen = replicas_[best->replica];
  // Record the prefix now, not at the reply, so that simultaneous requests with the same uncached
  // prefix go to one replica.
  chosen.prefixes.remember(prompt, capacity(chosen, now));
  chosen.prefilling.push_back(best->tokens);
  ++chosen.in_flight;
  chosen.turn = ++turns_;
  best->trial = chosen.breaker.admit();
  return best;
}

void Balancer::end_prefill(Replica& replica, const Assignment& assignment) noexcept {
  replica.prefilling.erase(std::ranges::find(replica.prefilling, assignment.tokens));
  if (assignment.trial) replica.breaker.end_trial();
}

void Balancer::first_text(Assignment& assignment, Time now) noexcept {
  Replica& replica = replicas_[assignment.replica];
  end_prefill(replica, assignment);
  assignment.first_text = now;
  if (assignment.work == 0) return;
  replica.token_time.add(now - assignment.sent, assignment.work, now);
  token_time_.add(now - assignment.sent, assignment.work, now);
}

void Balancer::end(const Assignment& assignment, AttemptResult result, Time now) noexcept {
  Replica& replica = replicas_[assignment.replica];
  --replica.in_flight;
  if (!assignment.first_text) end_prefill(replica, assignment);
  if (result == AttemptResult::failed) replica.breaker.fail(assignment.trial, now);
  if (result != AttemptResult::answered) return;
  replica.breaker.succeed();
  if (assignment.first_text) reply_time_.add(now - *assignment.first_text, 1, now);
}

void Balancer::remember(std::size_t replica, PromptHashes prompt, const Completion& reply,
                        Time now) {
  if (reply.prompt_tokens != 0) {
    token_bytes_.add(static_cast<double>(prompt.bytes()), static_cast<double>(reply.prompt_tokens),
                     now);
  }
  prompt.add_reply(reply);
  replicas_[replica].prefixes.remember(prompt, capacity(replicas_[replica], now));
}

EndpointState Balancer::state(std::size_t replica) const noexcept {
  const Replica& own = replicas_[replica];
  if (own.down) return EndpointState::down;
  if (own.breaker.open()) return EndpointState::paused;
  return own.unloaded ? EndpointState::unloaded : EndpointState::ready;
}

bool Balancer::available(std::size_t replica, Time now) const noexcept {
  return !replicas_[replica].down && replicas_[replica].breaker.allows(now);
}

}  // namespace drywood::router
