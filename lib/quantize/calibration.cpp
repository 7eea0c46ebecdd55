#include "quantize/calibration.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/thread_pool.hpp"
#include "model/dw_model.hpp"
#include "quantize/divergence.hpp"
#include "quantize/layer_fitter.hpp"
#include "quantize/pruning.hpp"
#include "quantize/rounding.hpp"
#include "quantize/widths.hpp"

namespace drywood {
namespace {

constexpr std::size_t default_calibration_tokens = 16384;
constexpr std::size_t max_calibration_tokens = std::size_t{1} << 22;

/// Rounds one of the source's matrices without data.
Buffer round_plainly(const FloatModel& source, const TensorId& id, const Matrix& target,
                     Executor& executor, const ProgressMeter& meter) {
  const Rounder rounder(target);
  const std::size_t band = round_up(ceil_div(std::size_t{1} << 22, target.columns), codec::lanes);
  Buffer tiles(codec::TileLayout(target.format, target.rows, target.columns).bytes);
  for (std::size_t first = 0; first < target.rows; first += band) {
    const Grid rows = source.read(id, first, std::min(band, target.rows - first));
    parallel_try(executor, ceil_div(rows.rows, codec::lanes), [&](std::size_t tile, std::size_t) {
      std::vector<float> padded(round_up(target.columns, codec::group_size));
      for (std::size_t r = tile * codec::lanes; r < std::min((tile + 1) * codec::lanes, rows.rows);
           ++r) {
        std::copy_n(rows[r], rows.columns, padded.begin());
        rounder.round_row(padded, first + r, tiles.data());
      }
    });
    meter.report("copying", first + rows.rows, target.rows);
  }
  return tiles;
}

std::size_t channels_to_keep(const QuantizeOptions& options, const Description& d) {
  if (options.prune_ffn == 0) return d.ffn;
  const double groups =
      std::round((1 - options.prune_ffn) * static_cast<double>(d.ffn) / codec::group_size);
  if (!(options.prune_ffn > 0 && groups >= 1)) {
    fail(ErrorCode::invalid_argument,
         "prune_ffn: expected a share that leaves at least {} of the {} channels, found {}",
         codec::group_size, d.ffn, options.prune_ffn);
  }
  const std::size_t kept = static_cast<std::size_t>(groups) * codec::group_size;
  if (kept >= d.ffn) {
    fail(ErrorCode::invalid_argument,
         "prune_ffn: {} removes none of the {} channels, which go in groups of {}",
         options.prune_ffn, d.ffn, codec::group_size);
  }
  return kept;
}

std::vector<std::size_t> first_layers(const QuantizeOptions& options, const Description& d) {
  if (options.drop_layers >= d.layers) {
    fail(ErrorCode::invalid_argument, "drop_layers: expected fewer than the model's {}, found {}",
         d.layers, options.drop_layers);
  }
  std::vector<std::size_t> layers(d.layers - options.drop_layers);
  std::iota(layers.begin(), layers.end(), 0);
  return layers;
}

/// Which matrices may get more bits than they have now, and how large the file may become.
struct Budget {
  std::vector<bool> open;
  std::uint64_t bytes = 0;
};

/// Gives every matrix the narrowest format that the options allow.
Budget set_narrowest(Draft& draft, const QuantizeOptions& options) {
  const Description& d = draft.model().description;
  const Widths widths(options);
  std::vector<Matrix>& targets = draft.targets();
  for (std::size_t i = 0; i < targets.size(); ++i) {
    targets[i].format = widths.format_of(draft.model().matrices[i].id, d);
  }
  Budget budget{std::vector<bool>(targets.size()),
                options.size != 0 ? options.size : draft.file_bytes()};
  for (std::size_t i = 0; i < targets.size() && (options.size != 0 || options.bits == 0); ++i) {
    if (draft.model().matrices[i].id.layer) {
      budget.open[i] = true;
    } else if (options.head_bits == 0 && targets[i].column_factors != nullptr &&
               !d.delicate_embeddings) {
      budget.open[i] = true;
      targets[i].format = codec::quantized_format(std::max(options.bits, 4));
    }
  }
  if (const std::uint64_t least = draft.file_bytes(); least > budget.bytes) {
    fail(ErrorCode::invalid_argument,
         "size: expected at least {} bytes for this model and these options, found {}. Raise it, "
         "or prune the model",
         least, budget.bytes);
  }
  return budget;
}

void choose_widths(Draft& draft, const QuantizeOptions& options,
                   const Sensitivities& sensitivities) {
  const Budget budget = set_narrowest(draft, options);
  std::vector<double> exposures(budget.open.size());
  for (std::size_t i = 0; i < exposures.size(); ++i) {
    if (budget.open[i]) exposures[i] = sensitivities[draft.source_index(i)].exposure;
  }
  // Wider matrices can lengthen the numbers in the header, which shows only afterwards.
  const std::vector<Matrix> narrowest = draft.targets();
  std::uint64_t spare = budget.bytes - draft.file_bytes();
  for (;;) {
    spend_bytes(draft.targets(), exposures, spare);
    const std::uint64_t bytes = draft.file_bytes();
    if (bytes <= budget.bytes) return;
    spare -= std::min(spare, bytes - budget.bytes);
    draft.targets() = narrowest;
  }
}

/// All that is learned from running the whole model.
struct Survey {
  CalibrationText text;
  std::vector<std::size_t> kept_layers;
  std::unique_ptr<Sensitivities> sensitivities;
};

Survey survey_model(const FloatModel& source, const std::filesystem::path& output,
                    const QuantizeOptions& options, const std::shared_ptr<Executor>& executor,
                    const ProgressMeter& meter) {
  const std::size_t fitting =
      ceil_div(tokens_to_fit(options), calibration_length(source.description()));
  const bool samples = options.text.empty();
  Survey survey;
  if (!samples) survey.text = read_calibration_text(source.model(), options.text, fitting);
  survey.sensitivities =
      std::make_unique<Sensitivities>(source,
                                      samples ? fitting * calibration_length(source.description())
                                              : token_count(survey.text.fitting),
                                      output);
  const double copied = samples ? 0.03 : 0.05;
  const double sampled = samples ? 0.35 : copied;
  const double measured = options.drop_layers == 0 ? 1 : 0.6;
  const Model copy = make_close_copy(source, 6, output, *executor, meter.part(0, copied));
  if (samples) {
    survey.text = sample_calibration_text(copy, fitting, executor, meter.part(copied, sampled));
  }
  survey.sensitivities->measure(copy, survey.text.fitting, executor, meter.part(sampled, measured));
  survey.kept_layers = choose_layers(copy, options.drop_layers, survey.text.fitting, executor,
                                     meter.part(measured, 1));
  return survey;
}

/// Returns the losses, worst first.
std::vector<TensorLoss> fit_matrices(const FloatModel& source, const Survey& survey, Draft& draft,
                                     const std::shared_ptr<Executor>& executor,
                                     const ProgressMeter& meter) {
  for (std::size_t i = 0; i < draft.targets().size(); ++i) {
    const Matrix& target = draft.targets()[i];
    if (target.column_factors != nullptr) continue;
    const TensorId& id = draft.model().matrices[i].id;
    draft.keep_tiles(i, round_plainly(source, id, target, *executor, meter.part(0, 0)).bytes());
  }
  LayerFitter fitter(source, *survey.sensitivities, survey.text.fitting, draft, executor);
  const std::size_t layers = source.description().layers;
  for (std::size_t index = 0; index < layers; ++index) {
    if (std::ranges::binary_search(survey.kept_layers, index)) {
      fitter.fit_layer(index, meter.step(index, layers + 1));
    } else {
      fitter.drop_layer(index, meter.step(index, layers + 1));
    }
  }
  fitter.fit_head(meter.step(layers, layers + 1));
  std::ranges::stable_sort(fitter.losses(), std::greater(), &TensorLoss::divergence);
  return std::move(fitter.losses());
}

/// Runs the draft as a host will, with either type of pages.
QuantizeReport measure_draft(const FloatModel& source, const Sequences& held_out, Draft& draft,
                             const std::filesystem::path& output,
                             const std::shared_ptr<Executor>& executor,
                             const ProgressMeter& meter) {
  const FloatPredictions wanted(source, held_out, executor, meter.part(0, 0.4));
  const ScratchPath trial(output);
  draft.write(trial.path(), KvType::int8);
  const std::array types{KvType::int8, KvType::f16};
  const Model model = unwrap(Model::open(trial.path()));
  QuantizeReport report = report_on(model, 0);
  const std::vector<Divergence> found = wanted.compare(model, types, meter.part(0.4, 1));
  if (!std::isfinite(found[0].nats + found[1].nats)) {
    fail(ErrorCode::corrupt, "{}: its logits are not finite. Check its weights",
         source.model().name);
  }
  // f16 pages take twice the memory, so they must save clearly more than the figures' noise.
  const std::size_t chosen = found[0].nats > 1.1 * found[1].nats + 0.002 ? 1 : 0;
  report.kv_type = types[chosen];
  CalibrationReport& measured = report.calibration.emplace();
  measured.held_out_tokens = token_count(held_out);
  measured.divergence = found[chosen].nats;
  measured.top1 = found[chosen].top1;
  measured.int8_kv_divergence = found[0].nats - found[1].nats;
  return report;
}

}  // namespace

Model make_close_copy(const FloatModel& source, int bits, const std::filesystem::path& output,
                      Executor& executor, const ProgressMeter& meter) {
  const ModelImpl& model = source.model();
  const std::vector<Matrix> targets = Widths({.bits = bits}).targets(model);
  const ScratchPath scratch(output);
  const std::unique_ptr<DwWriter> writer = begin_dw(scratch.path(), model, targets);
  for (std::size_t i = 0; i < targets.size(); ++i) {
    const ProgressMeter part = meter.step(i, targets.size());
    writer->append(round_plainly(source, model.matrices[i].id, targets[i], executor, part).bytes());
  }
  writer->commit();
  return unwrap(Model::open(scratch.path(), {.map = os::can_remove_mapped_files}));
}

QuantizeReport report_on(const Model& model, std::uint64_t bytes) {
  const ModelInfo& info = model.info();
  return {.bytes = bytes,
          .parameters = info.parameters,
          .bits_per_weight = 8 * ProgressMeter::share(info.weight_bytes, info.parameters),
          .kv_type = info.kv_type};
}

std::size_t tokens_to_fit(const QuantizeOptions& options) {
  if (options.text_tokens > max_calibration_tokens) {
    fail(ErrorCode::invalid_argument, "text_tokens: expected at most {}, found {}",
         max_calibration_tokens, options.text_tokens);
  }
  return options.text_tokens != 0 ? options.text_tokens : default_calibration_tokens;
}

void check_calibration(const FloatModel& source, const std::filesystem::path& output,
                       const QuantizeOptions& options) {
  const Description& d = source.description();
  tokens_to_fit(options);
  Draft trial(source.model(), first_layers(options, d), channels_to_keep(options, d));
  const std::uint64_t widest =
      dw_bytes(source.model(), Widths({.bits = 8}).targets(source.model()));
  const std::uint64_t bytes = std::min(set_narrowest(trial, options).bytes, widest);
  // Beside the result lie its matrices while they are made and, in tuning, an 8-bit teacher.
  const AtomicFile room(output, bytes);
  const ScratchFile matrices(output, bytes);
  const ScratchFile teacher(output, options.effort == Effort::tuned ? widest : 0);
}

Calibrated calibrate(const FloatModel& source, const std::filesystem::path& output,
                     const QuantizeOptions& options, const std::shared_ptr<Executor>& executor,
                     const ProgressMeter& meter) {
  const FloatMode mode;
  const Description& d = source.description();
  const double surveyed = options.text.empty() ? 0.5 : 0.4;
  const Survey survey = survey_model(source, output, options, executor, meter.part(0, surveyed));
  Draft draft(source.model(), survey.kept_layers, channels_to_keep(options, d));
  choose_widths(draft, options, *survey.sensitivities);
  draft.begin(output);
  std::vector<TensorLoss> losses =
      fit_matrices(source, survey, draft, executor, meter.part(surveyed, 0.94));

  QuantizeReport report =
      measure_draft(source, survey.text.held_out, draft, output, executor, meter.part(0.94, 1));
  CalibrationReport& details = *report.calibration;
  details.tokens = token_count(survey.text.fitting);
  details.tensors = std::move(losses);
  for (std::size_t index = 0; index < d.layers; ++index) {
    if (!std::ranges::binary_search(survey.kept_layers, index)) {
      details.dropped_layers.push_back(index);
    }
  }
  draft.write(output, report.kv_type);
  report.bytes = draft.file_bytes();
  return {std::move(report), survey.text};
}

}  // namespace drywood
