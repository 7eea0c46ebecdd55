// Effort `tuned`: spends a set time on a second fit, and keeps it if it is better. A whole model is
// fitted to more text. A pruned one is first repaired by distillation.
#pragma once

#include "quantize/checkpoint_folder.hpp"

namespace drywood {

/// The fraction of a run at effort `tuned` that calibration is likely to take, for progress
/// reports.
double calibration_fraction(const FloatModel& source, const QuantizeOptions& options,
                            const Executor& executor);

/// Tunes `model`, which `calibrated` describes, writes the result to `output`, and returns its
/// report. `folder` may be null.
QuantizeReport tune_calibrated(const FloatModel& source, const Model& model,
                               const Calibrated& calibrated, const CheckpointFolder* folder,
                               const std::filesystem::path& output, const QuantizeOptions& options,
                               const std::shared_ptr<Executor>& executor,
                               const ProgressMeter& meter);

}  // namespace drywood
