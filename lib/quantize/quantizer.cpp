#include "drywood/quantizer.hpp"

#include <algorithm>
#include <cfenv>

#include "base/access.hpp"
#include "base/checked.hpp"
#include "base/cpu.hpp"
#include "base/memory.hpp"
#include "base/thread_pool.hpp"
#include "model/dw_model.hpp"
#include "model/family.hpp"
#include "quantize/block_rounding.hpp"
#include "quantize/calibration.hpp"
#include "quantize/checkpoint_folder.hpp"
#include "quantize/draft.hpp"
#include "quantize/import_plan.hpp"
#include "quantize/tuning.hpp"
#include "quantize/widths.hpp"

namespace drywood {
namespace {

/// Works in bands of rows, so that progress is steady and the source never stays in memory.
template <class RoundTile>
Buffer round_matrix(const ModelImpl& model, const NamedMatrix& source, const Matrix& target,
                    Executor& executor, const ProgressMeter& meter, const RoundTile& round_tile) {
  constexpr std::size_t weights_per_thread = std::size_t{1} << 21;
  const std::string name = source.id.name();
  const codec::TileLayout layout(target.format, target.rows, target.columns);
  const std::size_t band =
      ceil_div(weights_per_thread, codec::lanes * target.columns) * executor.concurrency();
  const std::size_t row_bytes = source.stored.bytes.size() / target.rows;
  Buffer out(layout.bytes);
  for (std::size_t first = 0; first < layout.tiles; first += band) {
    parallel_try(executor, std::min(band, layout.tiles - first), [&](std::size_t i, std::size_t) {
      if (!round_tile(first + i, out.data())) fail_not_finite(model, source.id);
    });
    const std::size_t row = first * codec::lanes;
    const std::size_t rows = std::min(band * codec::lanes, target.rows - row);
    source.stored.release(source.stored.bytes.subspan(row * row_bytes, rows * row_bytes));
    meter.report(name, row + rows, target.rows);
  }
  // Each band of a matrix that lies by column reads all of it back in.
  source.stored.release(source.stored.bytes);
  return out;
}

/// Writing over one of the source's own files would destroy it.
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

void check_effort(const QuantizeOptions& options) {
  const double tune_time = options.tune_time.count();
  if (!(tune_time >= 0 && tune_time <= 1e12)) {
    fail(ErrorCode::invalid_argument, "tune_time: expected 0 to 1e12 ms, found {}", tune_time);
  }
  if (tune_time != 0 && options.effort != Effort::tuned) {
    fail(ErrorCode::invalid_argument, "tune_time: only effort tuned can use it");
  }
  if (options.effort != Effort::fast) return;
  const std::pair<const char*, bool> given[] = {{"text", !options.text.empty()},
                                                {"text_tokens", options.text_tokens != 0},
                                                {"size", options.size != 0},
                                                {"prune_ffn", options.prune_ffn != 0},
                                                {"drop_layers", options.drop_layers != 0},
                                                {"checkpoint", !options.checkpoint.empty()}};
  for (const auto& [name, set] : given) {
    if (set)
      fail(ErrorCode::invalid_argument, "{}: effort fast cannot use it. Choose calibrated", name);
  }
}

QuantizeReport report_sizes(const ModelImpl& model, std::span<const Matrix> targets,
                            std::uint64_t bytes) {
  QuantizeReport report{.bytes = bytes, .kv_type = model.description.kv_type};
  for (const NamedVector& named : model.vectors) report.parameters += named.values.size();
  std::uint64_t weight_bytes = report.parameters * sizeof(float);
  for (const Matrix& target : targets) {
    report.parameters += target.rows * target.columns;
    weight_bytes += codec::TileLayout(target.format, target.rows, target.columns).bytes;
  }
  report.bits_per_weight = 8 * ProgressMeter::share(weight_bytes, report.parameters);
  return report;
}

/// `rounder_for(i)` gives the function that rounds a tile of matrix i.
template <class RounderFor>
QuantizeReport write_quantized(const ModelImpl& model, std::span<const Matrix> targets,
                               const std::filesystem::path& output, Executor& executor,
                               const ProgressCallback& progress, const RounderFor& rounder_for) {
  const std::unique_ptr<DwWriter> writer = begin_dw(output, model, targets);
  const ProgressMeter meter(progress);
  std::uint64_t weights = 0;
  for (const Matrix& target : targets) weights += target.rows * target.columns;
  for (std::size_t i = 0, done = 0; i < targets.size(); ++i) {
    const double before = ProgressMeter::share(done, weights);
    done += targets[i].rows * targets[i].columns;
    const ProgressMeter part = meter.part(before, ProgressMeter::share(done, weights));
    writer->append(
        round_matrix(model, model.matrices[i], targets[i], executor, part, rounder_for(i)).bytes());
  }
  writer->commit();
  return report_sizes(model, targets, writer->file_bytes());
}

QuantizeReport quantize_folder(const std::filesystem::path& source,
                               const std::filesystem::path& output, const QuantizeOptions& options,
                               const Widths& widths, Executor& executor) {
  const std::shared_ptr<const ModelImpl> opened = open_float_folder(source);
  const ModelImpl& model = *opened;
  const std::vector<Matrix> targets = widths.targets(model);
  return write_quantized(model, targets, output, executor, options.progress, [&](std::size_t i) {
    return [rounder = Rounder(targets[i]), &matrix = model.matrices[i].matrix](
               std::size_t tile, std::byte* out) { return rounder.round_tile(matrix, tile, out); };
  });
}

QuantizeReport import_gguf(const std::filesystem::path& source, const std::filesystem::path& output,
                           const QuantizeOptions& options, const Widths& widths,
                           Executor& executor) {
  ModelImpl model;
  model.name = display(source);
  std::vector<GgufMatrix> stored;
  ImportPlan plan;
  {
    const FloatMode mode;  // Not around the host's progress callback.
    stored = index_gguf(model, open_gguf(source, true));
    plan = plan_import(model, stored, widths.targets(model), options, executor);
  }
  QuantizeReport report =
      write_quantized(model, plan.targets, output, executor, options.progress, [&](std::size_t i) {
        return [rounder = BlockRounder(stored[i], plan.targets[i])](
                   std::size_t tile, std::byte* out) { return rounder.round_tile(tile, out); };
      });
  report.conversions = std::move(plan.conversions);
  return report;
}

/// So that the host's callback sees the host's mode, though calibration keeps ours set.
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

/// Efforts `calibrated` and `tuned`.
QuantizeReport quantize_with_text(const FloatModel& source, const std::filesystem::path& output,
                                  const QuantizeOptions& options,
                                  const std::shared_ptr<Executor>& executor) {
  check_calibration(source, output, options);
  const ProgressCallback progress = in_present_float_mode(options.progress);
  const ProgressMeter meter(progress);
  const bool tunes = options.effort == Effort::tuned;
  std::optional<CheckpointFolder> folder;
  if (!options.checkpoint.empty()) folder.emplace(source, options);
  if (!tunes && !folder) return calibrate(source, output, options, executor, meter).report;

  std::optional<ScratchPath> scratch(std::in_place, output);
  const std::filesystem::path path = folder ? folder->model_path() : scratch->path();
  std::optional<Calibrated> calibrated = folder ? folder->load() : std::nullopt;
  double share = 0;
  if (!calibrated) {
    if (folder) check_calibration(source, path, options);  // It may be on another disk.
    share = tunes ? calibration_share(source, options, *executor) : 1;
    calibrated = calibrate(source, path, options, executor, meter.part(0, share));
    if (folder) folder->save(*calibrated);
  }
  const Model model = unwrap(Model::open(path, {.map = os::can_remove_mapped_files}));
  scratch.reset();
  if (tunes) {
    tune_calibrated(source, model, *calibrated, folder ? folder->tuning_path() : "", output,
                    options, executor, meter.part(share, 1));
  } else {
    meter.report("writing", 1, 1);
    write_dw(output, *Access::impl(model));
  }
  return calibrated->report;
}

}  // namespace

Quantizer::Quantizer(QuantizeOptions options) noexcept : options_(std::move(options)) {}

Status Quantizer::check_config(const std::filesystem::path& config_json) {
  return guard([&] {
    const FloatMode mode;
    const Json json = read_json_file(config_json);
    describe_config(JsonField(json, display(config_json)));
  });
}

Result<QuantizeReport> Quantizer::run(const std::filesystem::path& source,
                                      const std::filesystem::path& output) const {
  return guard([&] {
    const Widths widths(options_);
    const std::shared_ptr<Executor> executor =
        choose_executor(options_.executor, options_.threads, options_.low_priority);
    check_output(source, output, options_.checkpoint);
    check_effort(options_);
    if (options_.effort != Effort::fast) {
      return quantize_with_text(FloatModel(source), output, options_, executor);
    }
    return (is_gguf(source) ? import_gguf : quantize_folder)(source, output, options_, widths,
                                                             *executor);
  });
}

}  // namespace drywood
