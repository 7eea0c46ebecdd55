// Prefix-aware load balancing over the replicas of one model. It knows nothing of models, clocks,
// threads or sockets.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "drywood/router.hpp"
#include "router/breaker.hpp"
#include "router/prefix.hpp"

namespace drywood::router {

/// A moving average, as a ratio of two sums. A sample's weight decays with each newer sample and
/// with its age.
class MovingAverage {
 public:
  void add(double numerator, double denominator, Time now) noexcept;
  /// `prior` counts as a sample whose denominator is `weight`. Without new samples, the value
  /// returns to it.
  double value(double prior, double weight, Time now) const noexcept;

 private:
  double decay(Time now) const noexcept;

  double numerator_ = 0;
  double denominator_ = 0;
  Time updated_ = 0;
};

/// One request on one replica. Give it back to `Balancer::end` exactly once.
struct Assignment {
  std::size_t replica = 0;
  double tokens = 0;  ///< The prompt's tokens that are probably not cached.
  /// The predicted work before its first token, in tokens, or 0 if it must wait for a slot.
  double work = 0;
  Time sent = 0;  ///< Reset it to leave out a wait that says nothing about the replica's speed.
  std::optional<Time> first_text{};
  bool trial = false;
};

enum class AttemptResult {
  answered,
  failed,    ///< It failed, and the replica is to blame.
  declined,  ///< Refused or cancelled, which says nothing of its health.
};

class Balancer {
 public:
  Balancer(std::size_t replicas, const Breaker& breaker);

  /// Records a replica's report on itself, which also shows that it is up and loaded.
  void report(std::size_t replica, const EndpointInfo& info) noexcept;
  void report_down(std::size_t replica) noexcept;
  void report_unloaded(std::size_t replica) noexcept;

  /// Chooses the replica that minimises the predicted time to the first token plus the delay to its
  /// other requests, among those that are `eligible` and not paused. A replica that is down is
  /// chosen only if all are.
  std::optional<Assignment> choose(const PromptHashes& prompt, const std::vector<bool>& eligible,
                                   Time now);
  void first_text(Assignment& assignment, Time now) noexcept;
  void end(const Assignment& assignment, AttemptResult result, Time now) noexcept;
  /// Records that the replica's prefix cache now holds the reply too.
  void remember(std::size_t replica, PromptHashes prompt, const Completion& reply, Time now);

  EndpointState state(std::size_t replica) const noexcept;
  bool available(std::size_t replica, Time now) const noexcept;
  std::size_t in_flight(std::size_t replica) const noexcept { return replicas_[replica].in_flight; }

 private:
  struct Replica {
    explicit Replica(const Breaker& given) : breaker(given) {}

    Breaker breaker;
    PrefixTracker prefixes;
    std::vector<double> prefilling;  // The `tokens` of each assignment that is still in prefill.
    std::size_t in_flight = 0;
    std::size_t external = 0;  // Requests of other clients, at the last report.
    std::size_t slots = 0;
    std::size_t cache_tokens = 0;
    double heat = 0;
    bool down = false;
    bool unloaded = false;
    MovingAverage token_time;  // The time for each token of `Assignment::work`.
    std::uint64_t turn = 0;    // When it was last chosen.
  };
  struct Forecast {
    double tokens = 0;
    double work = 0;
    Time time = 0;             // The time to the request's first token.
    Time delay_to_others = 0;  // The delay that it causes to other requests.
  };

  Forecast forecast(const Replica& replica, const PromptHashes& prompt, Time now) const noexcept;
  std::size_t capacity(const Replica& replica, Time now) const noexcept;
  double token_bytes(Time now) const noexcept;
  static void end_prefill(Replica& replica, const Assignment& assignment) noexcept;

  std::vector<Replica> replicas_;
  MovingAverage token_time_;  // The average over all replicas, which is each one's prior.
  MovingAverage reply_time_;  // From the first text to the end.
  MovingAverage token_bytes_;
  std::uint64_t turns_ = 0;
};

}  // namespace drywood::router
