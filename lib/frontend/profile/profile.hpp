// All that `drywood profile` found. docs/command.md explains the terms.
#pragma once

#include "format/json.hpp"
#include "profile/load.hpp"
#include "profile/step_model.hpp"

namespace drywood::profile {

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

struct Diagnosis {
  std::string bound{};  ///< "memory-bound", "compute-bound" or "queueing".
  std::string reason{};
  std::vector<std::string> changes{};
};

struct Profile {
  ProfileOptions options{};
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

/// `requests` are as for `run_load`.
Profile measure(const Model& model, const ProfileOptions& options,
                std::vector<LoadRequest> requests);

Diagnosis diagnose(const Profile& profile);
Json to_json(const Profile& profile);
std::string to_text(const Profile& profile);
std::string to_page(const Profile& profile);

// The sections of the page that have a file of their own, as markup.
std::string speed_section(const Profile& profile);
std::string load_section(const Profile& profile);
std::string step_model_section(const Profile& profile);

}  // namespace drywood::profile
