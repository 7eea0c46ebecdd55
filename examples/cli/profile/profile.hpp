// All that `drywood profile` found. docs/command.md explains the terms.
#pragma once

#include <string>
#include <vector>

#include "json.hpp"
#include "load_summary.hpp"
#include "step_model.hpp"
#include "sweep.hpp"

namespace drywood::cli::profile {

struct Phase {
  std::string name{};
  Sample sample{};
};

/// Of the step model on some steps, as shares of their times.
struct Errors {
  std::size_t steps = 0;
  std::optional<double> median{};
  std::optional<double> worst{};
};

struct Verdict {
  std::string bound{};  ///< "memory-bound", "compute-bound" or "queueing".
  std::string reason{};
  std::vector<std::string> changes{};
};

struct Profile {
  Options options{};
  ModelInfo model{};
  std::string isa{};
  Machine machine{};
  Load load{};
  LoadSummary summary{};
  Sweep sweep{};
  StepModel step_model{};

  /// Prefill and decode at the shortest and the longest context, and the largest batch.
  std::vector<Phase> phases() const;
  /// The streams from which a decode step's multiply-adds take longer than reading the weights,
  /// with both at the machine's limits.
  double ridge() const;
  Errors held_out_errors() const;
  Errors load_errors() const;
};

Verdict judge(const Profile& profile);
Record to_record(const Profile& profile);
std::string to_page(const Profile& profile);

}  // namespace drywood::cli::profile
