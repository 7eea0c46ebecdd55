// Efforts `balanced` and `calibrated`, from the text to the report.
#pragma once

#include <filesystem>
#include <memory>

#include "drywood/quantizer.hpp"
#include "quantize/calibration_text.hpp"
#include "quantize/float_model.hpp"
#include "quantize/progress_meter.hpp"
#include "quantize/work_file.hpp"

namespace drywood {

struct Calibrated {
  QuantizeReport report;
  CalibrationText text;
};

/// How many tokens the options ask to fit to. Throws if that is too many.
std::size_t tokens_to_fit(const ModelConfig& config, const QuantizeOptions& options);

/// The bytes that must be free beside the output.
struct DiskSpace {
  std::uint64_t model = 0;
  std::uint64_t work = 0;     ///< For the `WorkFile`.
  std::uint64_t teacher = 0;  ///< For the 8-bit copy that tuning uses.
};

/// Throws for options that cannot be met.
DiskSpace check_calibration(const FloatModel& source, const QuantizeOptions& options);
/// Throws for a bad path or a full disk, so that neither shows only after the long work.
void check_disk_space(const std::filesystem::path& output, const DiskSpace& space);

/// Writes `output` only as its last step. Of `options` it reads the widths, text, size and pruning.
/// It goes on from what `work` holds, and gives the same bytes wherever that was interrupted.
Calibrated calibrate(const FloatModel& source, const std::filesystem::path& output,
                     const QuantizeOptions& options, WorkFile& work,
                     const std::shared_ptr<Executor>& executor, const ProgressMeter& meter);

/// The same on a text that has been chosen. With `descends`, coordinate descent follows rounding.
Calibrated calibrate_on(const FloatModel& source, CalibrationText text, bool descends,
                        const std::filesystem::path& output, const QuantizeOptions& options,
                        WorkFile& work, const std::shared_ptr<Executor>& executor,
                        const ProgressMeter& meter);

}  // namespace drywood
