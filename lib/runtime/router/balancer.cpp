#include "router/balancer.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

namespace drywood::router {
namespace {

// What is assumed until it has been measured or reported.
constexpr Time usual_token_time = 2;
constexpr Time usual_reply_time = 2000;
constexpr Time usual_load_time = 2000;
constexpr double usual_token_bytes = 4;
constexpr std::size_t usual_places = 8;
constexpr std::size_t usual_cache_tokens = 32768;

// In prompt tokens: the cost of any request, of each running one, and of a step that is under way.
constexpr double request_tokens = 16;
constexpr double stream_tokens = 8;
constexpr double step_tokens = 256;
// So many running requests halve the speed at which a prompt is read.
constexpr double halving_streams = 16;

constexpr double sample_keep = 0.95;
// A replica that was slow once, and was passed over since, is in time taken for an average one.
constexpr Time sample_half_life = 60'000;
// Of the prefix memory: about 4 MB for a replica, whatever it claims.
constexpr double max_remembered_blocks = 65536;

}  // namespace

double Estimate::fading(Time now) const noexcept {
  return std::exp2(std::min(updated_ - now, 0.0) / sample_half_life);
}

void Estimate::add(double numerator, double denominator, Time now) noexcept {
  const double keep = sample_keep * fading(now);
  numerator_ = keep * numerator_ + numerator;
  denominator_ = keep * denominator_ + denominator;
  updated_ = now;
}

double Estimate::value(double prior, double weight, Time now) const noexcept {
  const double keep = fading(now);
  return (keep * numerator_ + prior * weight) / (keep * denominator_ + weight);
}

Balancer::Balancer(std::size_t replicas, const Breaker& breaker)
    : replicas_(replicas, Replica(breaker)) {}

void Balancer::report(std::size_t replica, const EndpointInfo& info) noexcept {
  Replica& own = replicas_[replica];
  const std::size_t load = info.running + info.queued;
  own.foreign = load - std::min(load, own.in_flight);
  own.places = info.max_running;
  own.cache_tokens = info.cache_tokens;
  own.heat = info.heat > 0 ? std::min(info.heat, 1.0) : 0;
  // Requests that failed while it was down must not keep a restarted server out.
  if (std::exchange(own.down, false)) own.breaker.end_pause();
  own.unloaded = false;
}

void Balancer::report_down(std::size_t replica) noexcept { replicas_[replica].down = true; }

void Balancer::report_unloaded(std::size_t replica) noexcept {
  Replica& own = replicas_[replica];
  // Only at the change: what is sent while it loads will be cached.
  if (!std::exchange(own.unloaded, true)) own.prefixes.clear();
  own.foreign = 0;
}

double Balancer::token_bytes(Time now) const noexcept {
  return token_bytes_.value(usual_token_bytes, request_tokens, now);
}

std::size_t Balancer::capacity(const Replica& replica, Time now) const noexcept {
  const std::size_t tokens = replica.cache_tokens != 0 ? replica.cache_tokens : usual_cache_tokens;
  const double blocks = static_cast<double>(tokens) * token_bytes(now) / block_bytes;
  return static_cast<std::size_t>(std::min(blocks, max_remembered_blocks));
}

Balancer::Forecast Balancer::forecast(const Replica& replica, const Sketch& prompt,
                                      Time now) const noexcept {
  Forecast made;
  const std::size_t known = replica.unloaded ? 0 : replica.prefixes.known_bytes(prompt);
  made.tokens = static_cast<double>(prompt.bytes() - known) / token_bytes(now);

  const auto places = static_cast<double>(replica.places != 0 ? replica.places : usual_places);
  const double load = static_cast<double>(replica.in_flight) + static_cast<double>(replica.foreign);
  const double streams = std::min(load, places);
  double work = request_tokens + made.tokens + stream_tokens * streams;
  // Prompts are read side by side or the shortest first, so a long one delays this only so far.
  for (const double other : replica.reading) {
    work += std::min(other, std::max(made.tokens, step_tokens));
  }
  work *= (1 + streams / halving_streams) * (1 + replica.heat);

  const Time typical = token_time_.value(usual_token_time, request_tokens, now);
  made.time = work * replica.token_time.value(typical, step_tokens, now);
  // Its prompt also holds up each running request, and about one that is yet to come. Without this,
  // new chats crowd onto the few replicas that have their system prompt, and push old ones off.
  made.harm = (streams + 1) * made.tokens * typical;
  if (replica.unloaded) made.time += usual_load_time;
  if (load < places) {
    made.work = work;
  } else {
    made.time += (load - places + 1) / places * reply_time_.value(usual_reply_time, 0.1, now);
  }
  return made;
}

std::optional<Assignment> Balancer::choose(const Sketch& prompt, const std::vector<bool>& eligible,
                                           Time now) {
  std::optional<Assignment> best;
  std::tuple<bool, Time, std::uint64_t> best_rank;
  for (std::size_t i = 0; i < replicas_.size(); ++i) {
    const Replica& replica = replicas_[i];
    if (!eligible[i] || !replica.breaker.allows(now)) continue;
    const Forecast made = forecast(replica, prompt, now);
    const std::tuple rank(replica.down, made.time + made.harm, replica.turn);
    if (best && rank >= best_rank) continue;
    best = {.replica = i, .tokens = made.tokens, .work = made.work, .sent = now};
    best_rank = rank;
  }
  if (!best) return best;
  Replica& chosen = replicas_[best->replica];
  // Already now, so that requests that come together with one cold prefix resident together.
  chosen.prefixes.remember(prompt, capacity(chosen, now));
  chosen.reading.push_back(best->tokens);
  ++chosen.in_flight;
  chosen.turn = ++turns_;
  best->trial = chosen.breaker.admit();
  return best;
}

void Balancer::stop_reading(Replica& replica, const Assignment& assignment) noexcept {
  replica.reading.erase(std::ranges::find(replica.reading, assignment.tokens));
  if (assignment.trial) replica.breaker.end_trial();
}

void Balancer::first_text(Assignment& assignment, Time now) noexcept {
  Replica& replica = replicas_[assignment.replica];
  stop_reading(replica, assignment);
  assignment.first_text = now;
  if (assignment.work == 0) return;
  replica.token_time.add(now - assignment.sent, assignment.work, now);
  token_time_.add(now - assignment.sent, assignment.work, now);
}

void Balancer::end(const Assignment& assignment, AttemptResult result, Time now) noexcept {
  Replica& replica = replicas_[assignment.replica];
  --replica.in_flight;
  if (!assignment.first_text) stop_reading(replica, assignment);
  if (result == AttemptResult::failed) replica.breaker.fail(assignment.trial, now);
  if (result != AttemptResult::answered) return;
  replica.breaker.succeed();
  if (assignment.first_text) reply_time_.add(now - *assignment.first_text, 1, now);
}

void Balancer::remember(std::size_t replica, Sketch prompt, const Completion& reply, Time now) {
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
