#include "drywood/quantizer.hpp"

#include <algorithm>
#include <cfenv>

#include "base/access.hpp"
#include "base/thread_pool.hpp"
#include "model/dw_model.hpp"
#include "quantize/checkpoint_folder.hpp"
#include "quantize/draft_fitter.hpp"
#include "quantize/encoder_quantizer.hpp"
#include "quantize/import_plan.hpp"
#include "quantize/round_model.hpp"
#include "quantize/tuning.hpp"
#include "quantize/widths.hpp"

namespace drywood {
namespace {

/// Refuses an output whose writing would destroy the checkpoint or a file of the source.
void check_output(const std::filesystem::path& source, const std::filesystem::path& output,
                  const std::filesystem::path& checkpoint) {
  if (!output.empty() && (checkpoint / "").lexically_normal() == (output / "").lexically_normal()) {
    fail(ErrorCode::invalid_argument, "checkpoint: {} is the output too. Name a folder",
         display(output));
  }
  std::error_code ignored;
  if (is_gguf(output)) {
    fail(ErrorCode::invalid_argument, "{}: this would replace a GGUF file. Name a .dw file",
         display(output));
  }
  if (output.extension() == ".dw" || !std::filesystem::exists(output, ignored)) return;
  for (const std::filesystem::path& entry : entries_of(source)) {
    if (!std::filesystem::equivalent(entry, output, ignored)) continue;
    fail(ErrorCode::invalid_argument, "{}: this file belongs to the source. Name a .dw file",
         display(output));
  }
}

/// The name of an option that is set and shapes calibration, or null.
const char* calibration_option(const QuantizeOptions& options) {
  if (!options.text.empty()) return "text";
  if (options.text_tokens != 0) return "text_tokens";
  if (options.size != 0) return "size";
  if (options.prune_ffn != 0) return "prune_ffn";
  return options.drop_layers != 0 ? "drop_layers" : nullptr;
}

void check_options(const QuantizeOptions& options) {
  if (options.bits != 0) codec::quantized_format(options.bits);
  if (options.head_bits != 0) codec::quantized_format(options.head_bits, "head_bits");
  const double tune_time = options.tune_time.count();
  if (!(tune_time >= 0 && tune_time <= 1e12)) {
    fail(ErrorCode::invalid_argument, "tune_time: expected 0 to 1e12 ms, found {}", tune_time);
  }
  if (tune_time != 0 && options.effort != Effort::tuned) {
    fail(ErrorCode::invalid_argument, "tune_time: only effort tuned can use it");
  }
  if (options.effort != Effort::fast) return;
  const char* unused = options.checkpoint.empty() ? calibration_option(options) : "checkpoint";
  if (unused != nullptr) {
    fail(ErrorCode::invalid_argument, "{}: effort fast cannot use it. Choose another", unused);
  }
}

/// A quantized GGUF file was fitted by its maker, and rounding it again could only add to its loss.
bool only_rounds(const FloatModel& source, const QuantizeOptions& options) {
  if (options.effort != Effort::balanced) return options.effort == Effort::fast;
  const auto quantized = [](const GgufMatrix& matrix) { return matrix.type->quantized(); };
  return calibration_option(options) == nullptr && std::ranges::any_of(source.gguf(), quantized);
}

QuantizeReport quantize_fast(const FloatModel& source, const std::filesystem::path& output,
                             const QuantizeOptions& options, Executor& executor) {
  ModelImpl plan = with_widths(source.model(), options);
  std::vector<Conversion> conversions;
  if (!source.gguf().empty()) conversions = plan_import(source, plan, options, executor);
  QuantizeReport report = report_on(plan, 0);
  report.conversions = std::move(conversions);
  report.bytes = write_rounded(source, plan, output, executor, ProgressMeter(options.progress));
  return report;
}

/// Calibration keeps our floating-point mode set throughout. This wraps the host's callback so that
/// it runs in the mode that the host has now.
ProgressCallback in_present_float_mode(const ProgressCallback& callback) {
  if (!callback) return {};
  std::fenv_t hosts;
  std::fegetenv(&hosts);
  return [hosts, &callback](const Progress& progress) {
    std::fenv_t ours;
    std::fegetenv(&ours);
    std::fesetenv(&hosts);
    const bool goes_on = callback(progress);
    std::fesetenv(&ours);
    return goes_on;
  };
}

/// All efforts but `fast`.
QuantizeReport quantize_with_text(const FloatModel& source, const std::filesystem::path& output,
                                  const QuantizeOptions& options,
                                  const std::shared_ptr<Executor>& executor) {
  const DiskSpace space = check_calibration(source, options);
  check_disk_space(output, space);
  const ProgressCallback progress = in_present_float_mode(options.progress);
  const ProgressMeter meter(progress);
  const bool tunes = options.effort == Effort::tuned;
  std::optional<CheckpointFolder> folder;
  if (!options.checkpoint.empty()) folder.emplace(source, options);
  const auto calibrate_to = [&](const std::filesystem::path& path, double fraction) {
    WorkFile work = folder ? folder->open_work(space.work) : WorkFile(output, space.work);
    check_disk_space(path, space);  // Now that the work file has its room.
    return calibrate(source, path, options, work, executor, meter.part(0, fraction));
  };
  const bool has_head = draft_fitting_tokens(source.model(), options) != 0;
  if (!tunes && !folder && !has_head) return calibrate_to(output, 1).report;

  std::optional<ScratchPath> scratch(std::in_place, output);
  const std::filesystem::path path = folder ? folder->model_path() : scratch->path();
  std::optional<Calibrated> calibrated = folder ? folder->load() : std::nullopt;
  double fraction = 0;
  if (!calibrated) {
    fraction = tunes ? calibration_fraction(source, options, *executor) : has_head ? 0.85 : 1;
    calibrated = calibrate_to(path, fraction);
    if (folder) folder->save(*calibrated);
  }
  const Model model = unwrap(Model::open(path, {.map = os::can_remove_mapped_files}));
  scratch.reset();
  if (tunes) {
    return tune_calibrated(source, model, *calibrated, folder ? &*folder : nullptr, output, options,
                           executor, meter.part(fraction, 1));
  }
  calibrated->report.bytes =
      write_finished(output, model, options, executor, meter.part(fraction, 1));
  return calibrated->report;
}

}  // namespace

Quantizer::Quantizer(QuantizeOptions options) noexcept : options_(std::move(options)) {}

Result<QuantizeReport> Quantizer::run(const std::filesystem::path& source,
                                      const std::filesystem::path& output) const {
  return guard([&] {
    check_options(options_);
    check_output(source, output, options_.checkpoint);
    const std::shared_ptr<Executor> executor =
        choose_executor(options_.executor, options_.threads, options_.low_priority);
    FloatModel model(source);
    if (!options_.adapter.empty()) model.merge_adapter(options_.adapter);
    if (!model.config().generates()) {
      const char* unused =
          options_.effort == Effort::tuned ? "effort tuned" : calibration_option(options_);
      if (unused != nullptr) {
        fail(ErrorCode::invalid_argument, "{}: only a language model can use it", unused);
      }
      return quantize_encoder(model, output, options_, executor,
                              in_present_float_mode(options_.progress));
    }
    return only_rounds(model, options_) ? quantize_fast(model, output, options_, *executor)
                                        : quantize_with_text(model, output, options_, executor);
  });
}

}  // namespace drywood
