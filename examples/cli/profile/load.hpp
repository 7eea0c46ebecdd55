// The load test: requests arrive at their times, and every step of the engine is logged.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "commands.hpp"
#include "cost.hpp"
#include "requests.hpp"

namespace drywood::cli::profile {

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

/// The requests of --requests, by arrival; none without that flag. Fails on a bad line.
std::vector<Job> read_load(const ProfileOptions& options);

/// With no `jobs`, makes up Poisson arrivals.
Load run_load(const Model& model, const std::shared_ptr<Backend>& backend, const Options& options,
              std::vector<Job> jobs);

}  // namespace drywood::cli::profile
