// Chooses among the replicas of one model. It sees no model, clock, thread or socket.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "drywood/router.hpp"
#include "router/breaker.hpp"
#include "router/prefix.hpp"

namespace drywood::router {

/// A ratio of two sums in which older samples count for less, by their number and by their age.
class Estimate {
 public:
  void add(double numerator, double denominator, Time now) noexcept;
  /// `prior` counts as a sample whose denominator is `weight`, and is all that is left in time.
  double value(double prior, double weight, Time now) const noexcept;

 private:
  double fading(Time now) const noexcept;

  double numerator_ = 0;
  double denominator_ = 0;
  Time updated_ = 0;
};

/// One request on one replica. Give it back to `Balancer::end` exactly once.
struct Assignment {
  std::size_t replica = 0;
  double tokens = 0;  ///< Of the prompt, those that are probably not cached.
  double work = 0;    ///< What comes before its first token, in tokens; 0 if it waits for a place.
  Time sent = 0;      ///< Set it anew to leave out a wait that says nothing of the replica's speed.
  std::optional<Time> first_text{};
  bool trial = false;
};

enum class AttemptResult {
  answered,
  failed,    ///< Through the replica's fault.
  declined,  ///< Refused or cancelled, which says nothing of its health.
};

class Balancer {
 public:
  Balancer(std::size_t replicas, const Breaker& breaker);

  /// What a replica says of itself. It is up, and loaded.
  void report(std::size_t replica, const EndpointInfo& info) noexcept;
  void report_down(std::size_t replica) noexcept;
  void report_unloaded(std::size_t replica) noexcept;

  /// The replica with the least predicted time to the first token, plus the delay to its other
  /// requests, among those that are `eligible` and not paused. One that is down is chosen only if
  /// all are.
  std::optional<Assignment> choose(const Sketch& prompt, const std::vector<bool>& eligible,
                                   Time now);
  void first_text(Assignment& assignment, Time now) noexcept;
  void end(const Assignment& assignment, AttemptResult result, Time now) noexcept;
  /// Notes that the replica now holds the reply too.
  void remember(std::size_t replica, Sketch prompt, const Completion& reply, Time now);

  EndpointState state(std::size_t replica) const noexcept;
  bool available(std::size_t replica, Time now) const noexcept;
  std::size_t in_flight(std::size_t replica) const noexcept { return replicas_[replica].in_flight; }

 private:
  struct Replica {
    explicit Replica(const Breaker& given) : breaker(given) {}

    Breaker breaker;
    PrefixMemory prefixes;
    std::vector<double> reading;  // The `tokens` of the assignments that have given no text yet.
    std::size_t in_flight = 0;
    std::size_t foreign = 0;  // Requests of other clients, at the last report.
    std::size_t places = 0;
    std::size_t cache_tokens = 0;
    double heat = 0;
    bool down = false;
    bool unloaded = false;
    Estimate token_time;     // For each token of `Assignment::work`.
    std::uint64_t turn = 0;  // When it was last chosen.
  };
  struct Forecast {
    double tokens = 0;
    double work = 0;
    Time time = 0;  // Until its first token.
    Time harm = 0;  // What it adds to the times of others.
  };

  Forecast forecast(const Replica& replica, const Sketch& prompt, Time now) const noexcept;
  std::size_t capacity(const Replica& replica, Time now) const noexcept;
  double token_bytes(Time now) const noexcept;
  static void stop_reading(Replica& replica, const Assignment& assignment) noexcept;

  std::vector<Replica> replicas_;
  Estimate token_time_;  // Over all replicas: the prior of each.
  Estimate reply_time_;  // From the first text to the end.
  Estimate token_bytes_;
  std::uint64_t turns_ = 0;
};

}  // namespace drywood::router
