// The load test: requests arrive at their times, and every step of the engine is logged.
#pragma once

#include "profile/cost.hpp"

namespace drywood::profile {

// Times are milliseconds, from the start of the test where they are points.

struct StepEntry {
  double start = 0;
  StepCost cost{};
  std::size_t prompt_tokens = 0;  ///< Computed in this step.
  std::size_t generated_tokens = 0;
  std::size_t running = 0;
  std::size_t queued = 0;
  std::size_t used_pages = 0;
  std::size_t preemptions = 0;
  bool after_idle = false;  ///< The engine had no request just before.
  SensorReading sensors{};
  double duty = 1;
};

struct RequestEntry {
  double arrival = 0;
  Timings timings{};  ///< From `arrival`, even if a step was under way then.
  std::size_t prompt_tokens = 0;
  std::size_t cached_tokens = 0;
  std::size_t tokens = 0;
  std::string error{};

  double latency() const {
    return (timings.queue + timings.io + timings.prefill + timings.decode).count();
  }
  /// 0 for an answer of one token.
  double mean_gap() const {
    return tokens < 2 ? 0 : (latency() - timings.first_token.count()) / real(tokens - 1);
  }
};

struct Load {
  std::optional<double> rate{};          ///< Of Poisson arrivals, a second.
  std::vector<RequestEntry> requests{};  ///< By arrival. At least one has no error.
  std::vector<StepEntry> steps{};
  std::vector<double> gaps{};  ///< Between the tokens of a reply, over all replies.
  std::size_t pages = 0;
  HealthStats health{};  ///< At the end. Its times leave out the warming up.
};

struct LoadRequest {
  std::string origin{};  ///< For messages, such as "line 3".
  Request request{};
  Milliseconds arrival{};
};

/// `requests` are in the order of their arrival. If there are none, it makes up Poisson arrivals.
Load run_load(const Model& model, const ProfileOptions& options, std::vector<LoadRequest> requests);

/// Milliseconds.
struct Percentiles {
  std::optional<double> p50, p90, p99, most;
};

/// Of the sum of all requests' latencies.
struct LatencyShares {
  double queue = 0;
  double io = 0;
  double prefill = 0;
  double decode = 0;
};

/// Requests that failed count only in `failed`.
struct LoadSummary {
  std::size_t completed = 0;
  std::size_t failed = 0;
  std::size_t good = 0;  ///< Those that met both targets.
  std::size_t late_first_tokens = 0;
  std::size_t slow_streams = 0;
  std::size_t prompt_tokens = 0;
  std::size_t cached_tokens = 0;
  std::size_t generated_tokens = 0;
  std::size_t preemptions = 0;
  double seconds = 0;  ///< From the first arrival until the last answer.

  Percentiles first_token, gap, latency;
  LatencyShares shares;
  /// The share of latency spent in the queue, or in prefill while other prompts were read.
  double waiting = 0;

  StepCost busy;  ///< All steps together.
  /// The share of their time that reading their bytes takes at the machine's bandwidth.
  double memory_share = 0;
  double prompt_step_share = 0;  ///< The share of their time in steps that read a prompt.
  double mean_streams = 0;       ///< Tokens from a step that read no prompt.

  std::optional<double> hottest;  ///< In °C.
  /// The shares of the steps' time with each flag raised; none if the board has no such flag.
  std::optional<double> under_voltage_share, throttled_share;
  double rest_share = 0;  ///< Of `seconds`, for the duty or the temperature limit.
  std::uint64_t faults = 0;

  double throughput() const { return real(completed) / seconds; }
  double goodput() const { return real(good) / seconds; }
  double utilisation() const { return busy.ms() / 1000 / seconds; }
};

LoadSummary summarize(const Load& load, const Machine& machine, const ProfileOptions& options);

}  // namespace drywood::profile
