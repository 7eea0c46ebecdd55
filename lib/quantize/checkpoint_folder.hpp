// The checkpoint folder, from which an interrupted run resumes.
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

  // The folder may hold the user's files too, so its names are ones that nobody else would choose.
  std::filesystem::path model_path() const { return folder_ / "drywood-checkpoint.model"; }

  /// Holds a calibration that is under way. One with another source or options starts anew.
  /// `variant` tells the later fits of effort `tuned` apart.
  WorkFile open_work(std::uint64_t size, std::uint64_t variant = 0) const {
    return {work_path(), size, identity_ + std::to_string(variant)};
  }
  WorkFile open_tuning() const { return {folder_ / "drywood-checkpoint.tuning", 0, identity_}; }

  /// Returns nothing before the first `save`. Throws if the folder is damaged or from other work.
  std::optional<Calibrated> load() const;
  /// Call it after the model has been written to `model_path`. It removes the work file.
  void save(const Calibrated& calibrated) const;

 private:
  std::filesystem::path work_path() const { return folder_ / "drywood-checkpoint.work"; }
  std::filesystem::path record_path() const { return folder_ / "drywood-checkpoint.json"; }

  std::filesystem::path folder_;
  std::string identity_;  ///< A hash of the source, the text and the calibration options.
};

}  // namespace drywood
