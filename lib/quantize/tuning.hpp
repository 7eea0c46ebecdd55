// Effort `tuned`: gives the tuner its teacher, its training text and its held-out evaluation.
#pragma once

#include "quantize/calibration.hpp"

namespace drywood {

/// The fraction of a run at effort `tuned` that calibration is likely to take, for progress
/// reports.
double calibration_fraction(const FloatModel& source, const QuantizeOptions& options,
                            const Executor& executor);

/// Tunes `student`, which `calibrated` describes, writes it to `output`, and brings the report up
/// to date. `checkpoint` is as in `tune::TuningJob`.
void tune_calibrated(const FloatModel& source, const Model& student, Calibrated& calibrated,
                     const std::filesystem::path& checkpoint, const std::filesystem::path& output,
                     const QuantizeOptions& options, const std::shared_ptr<Executor>& executor,
                     const ProgressMeter& meter);

}  // namespace drywood
