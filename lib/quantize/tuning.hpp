// Effort `tuned`: gives the tuner its teacher, its text and its judge.
#pragma once

#include "quantize/calibration.hpp"

namespace drywood {

/// Of the whole run at effort `tuned`, the share of time that calibration is likely to take.
double calibration_share(const FloatModel& source, const QuantizeOptions& options,
                         const Executor& executor);

/// Tunes `student`, which `calibrated` describes, writes it to `output`, and brings the report up
/// to date. `checkpoint` is as in `tune::Job`.
void tune_calibrated(const FloatModel& source, const Model& student, Calibrated& calibrated,
                     const std::filesystem::path& checkpoint, const std::filesystem::path& output,
                     const QuantizeOptions& options, const std::shared_ptr<Executor>& executor,
                     const ProgressMeter& meter);

}  // namespace drywood
