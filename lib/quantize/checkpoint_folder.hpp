// The folder from which an interrupted run goes on.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "quantize/calibration.hpp"

namespace drywood {

class CheckpointFolder {
 public:
  /// Makes `options.checkpoint` if it is missing.
  CheckpointFolder(const FloatModel& source, const QuantizeOptions& options);

  // The folder may hold the user's files too, so these are names that nobody else would choose.
  std::filesystem::path model_path() const { return folder_ / "drywood-checkpoint.model"; }
  std::filesystem::path tuning_path() const { return folder_ / "drywood-checkpoint.tuning"; }

  /// Nothing before the first `save`. Throws if the folder is from other work, or damaged.
  std::optional<Calibrated> load() const;
  /// After the model has been written to `model_path`.
  void save(const Calibrated& calibrated) const;

 private:
  std::filesystem::path record_path() const { return folder_ / "drywood-checkpoint.json"; }

  std::filesystem::path folder_;
  std::string identity_;  ///< Stands for the source, the text and the options of calibration.
};

}  // namespace drywood
