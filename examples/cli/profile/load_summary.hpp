// The figures of a load test. Requests that failed count only in `failed`.
#pragma once

#include "load.hpp"

namespace drywood::cli::profile {

/// Milliseconds.
struct Percentiles {
  std::optional<double> p50, p90, p99, most;
};

/// Of the sum of all requests' latencies.
struct Shares {
  double queue = 0;
  double io = 0;
  double prefill = 0;
  double decode = 0;
};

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
  Shares shares;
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

}  // namespace drywood::cli::profile
