// The state of a tuning run, and the file from which another run goes on.
#pragma once

#include <filesystem>
#include <string>

#include "tune/optimizer.hpp"
#include "tune/tuner.hpp"

namespace drywood::tune {

struct RunState {
  explicit RunState(std::size_t size) : optimizer(size), best(size) {}

  /// The fields that are stored as they lie in memory.
  struct Tally {
    double seconds = 0;
    double judging_seconds = 0;  ///< That the last judgement took.
    std::uint64_t tokens = 0;
    std::uint64_t judged_steps = 0;  ///< How many had been taken at the last judgement.
    std::uint64_t misses = 0;        ///< Judgements in a row that were no better than the last.
    double last_nats = 0;
    Divergence best;
  };

  OptimizerState optimizer;
  std::vector<float> best;  ///< The parameters with the least held-out divergence so far.
  Tally tally;
};

/// `identity` stands for the student. The file is replaced whole or not at all.
void save_checkpoint(const std::filesystem::path& path, const std::string& identity,
                     const RunState& state);

/// Throws if the file is damaged, or has another identity or size.
void load_checkpoint(const std::filesystem::path& path, const std::string& identity,
                     RunState& state);

}  // namespace drywood::tune
