// Effort `calibrated`, from the text to the report.
#pragma once

#include <filesystem>
#include <memory>

#include "drywood/quantizer.hpp"
#include "quantize/calibration_text.hpp"
#include "quantize/float_model.hpp"
#include "quantize/progress_meter.hpp"

namespace drywood {

struct Calibrated {
  QuantizeReport report;
  CalibrationText text;
};

/// As the options ask, if the text is long enough. Throws if that is too many.
std::size_t tokens_to_fit(const QuantizeOptions& options);

/// Throws for options that cannot be met, a bad path and a full disk.
void check_calibration(const FloatModel& source, const std::filesystem::path& output,
                       const QuantizeOptions& options);

/// Writes `output` only as its last step. Of `options` it reads the widths, text, size and pruning.
Calibrated calibrate(const FloatModel& source, const std::filesystem::path& output,
                     const QuantizeOptions& options, const std::shared_ptr<Executor>& executor,
                     const ProgressMeter& meter);

/// A plainly rounded form of `source`, which is fast and close to it. It is mapped from a file in
/// the folder of `output` that has no name.
Model make_close_copy(const FloatModel& source, int bits, const std::filesystem::path& output,
                      Executor& executor, const ProgressMeter& meter);

/// The sizes and the KV type of a model whose file has `bytes`.
QuantizeReport report_on(const Model& model, std::uint64_t bytes);

}  // namespace drywood
