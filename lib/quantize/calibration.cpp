#include "quantize/calibration.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/cpu.hpp"
#include "model/dw_model.hpp"
#include "quantize/divergence.hpp"
#include "quantize/layer_fitter.hpp"
#include "quantize/pruning.hpp"
#include "quantize/round_model.hpp"
#include "quantize/widths.hpp"

namespace drywood {
namespace {

constexpr std::size_t default_calibration_tokens = 16384;
constexpr std::size_t max_calibration_tokens = std::size_t{1} << 22;

/// What is learned from running the whole model, before any matrix is fitted.
struct Analysis {
  CalibrationText text;
  std::vector<std::size_t> kept_layers;
  std::unique_ptr<Sensitivities> sensitivities;
};

Analysis analyze(const FloatModel& source, const std::filesystem::path& output,
                 const QuantizeOptions& options, const std::shared_ptr<Executor>& executor,
                 const ProgressMeter& meter) {
  const std::size_t length = calibration_length(source.config());
  const std::size_t fitting = ceil_div(tokens_to_fit(options), length);
  const bool samples = options.text.empty();
  Analysis found;
  if (!samples) found.text = read_calibration_text(source.model(), options.text, fitting);
  const std::size_t tokens = samples ? fitting * length : token_count(found.text.fitting);
  found.sensitivities = std::make_unique<Sensitivities>(source, tokens, output);
  const double copied = samples ? 0.03 : 0.05;
  const double sampled = samples ? 0.35 : copied;
  const double measured = options.drop_layers == 0 ? 1 : 0.6;
  const Model proxy = make_proxy(source, 6, output, *executor, meter.part(0, copied));
  if (samples)
    found.text = sample_calibration_text(proxy, fitting, executor, meter.part(copied, sampled));
  found.sensitivities->measure(proxy, found.text.fitting, executor, meter.part(sampled, measured));
  found.kept_layers = choose_layers(proxy, options.drop_layers, found.text.fitting, executor,
                                    meter.part(measured, 1));
  return found;
}

/// Fills in the report's losses and dropped layers.
void fit_matrices(const FloatModel& source, const Analysis& analysis, ModelBuilder& builder,
                  CalibrationReport& details, const std::shared_ptr<Executor>& executor,
                  const ProgressMeter& meter) {
  for (std::size_t i = 0; i < builder.model().matrices.size(); ++i) {
    const auto& [id, target, stored] = builder.model().matrices[i];
    if (target.column_factors != nullptr) continue;
    const Buffer tiles(codec::tile_bytes(target));  // A table that is only looked up.
    round_matrix(source, matrix_index(source.model(), id), target, tiles.data(), *executor,
                 meter.part(0, 0), "copying");
    builder.keep_tiles(i, tiles.bytes());
  }
  LayerFitter fitter(source, *analysis.sensitivities, analysis.text.fitting, builder, executor);
  const std::size_t layers = source.config().layers.size();
  for (std::size_t index = 0; index < layers; ++index) {
    if (std::ranges::binary_search(analysis.kept_layers, index)) {
      fitter.fit_layer(index, meter.step(index, layers + 1));
    } else {
      fitter.drop_layer(index, meter.step(index, layers + 1));
      details.dropped_layers.push_back(index);
    }
  }
  details.tensors = fitter.fit_head(meter.step(layers, layers + 1));
}

/// Runs the new model as a host will, with both types of KV pages. Fills in the report's
/// divergences, and returns the type to use by default.
KvType measure_model(const FloatModel& source, const Sequences& held_out,
                     const ModelBuilder& builder, CalibrationReport& details,
                     const std::filesystem::path& output, const std::shared_ptr<Executor>& executor,
                     const ProgressMeter& meter) {
  FloatPredictions wanted(source, held_out, executor, meter.part(0, 0.4));
  const ScratchPath trial(output);
  builder.write(trial.path());
  const std::array types{KvType::int8, KvType::f16};
  const Model model = unwrap(Model::open(trial.path()));
  const std::vector<Divergence> found = wanted.compare(model, types, meter.part(0.4, 1));
  if (!std::isfinite(found[0].nats + found[1].nats)) {
    fail(ErrorCode::corrupt, "{}: its logits are not finite. Check its weights",
         source.model().name);
  }
  // f16 pages take twice the memory, so they must gain clearly more than the noise in these
  // figures.
  const std::size_t chosen = found[0].nats > 1.1 * found[1].nats + 0.002 ? 1 : 0;
  details.held_out_tokens = token_count(held_out);
  details.divergence = found[chosen].nats;
  details.top1 = found[chosen].top1;
  details.int8_kv_divergence = found[0].nats - found[1].nats;
  return types[chosen];
}

}  // namespace

std::size_t tokens_to_fit(const QuantizeOptions& options) {
  if (options.text_tokens > max_calibration_tokens) {
    fail(ErrorCode::invalid_argument, "text_tokens: expected at most {}, found {}",
         max_calibration_tokens, options.text_tokens);
  }
  return options.text_tokens != 0 ? options.text_tokens : default_calibration_tokens;
}

DiskSpace check_calibration(const FloatModel& source, const QuantizeOptions& options) {
  tokens_to_fit(options);
  const std::size_t layers = source.config().layers.size();
  if (options.drop_layers >= layers) {
    fail(ErrorCode::invalid_argument, "drop_layers: expected fewer than the model's {}, found {}",
         layers, options.drop_layers);
  }
  std::vector<std::size_t> kept(layers - options.drop_layers);  // Which ones is not known yet.
  std::iota(kept.begin(), kept.end(), 0);
  ModelBuilder trial(source.model(), std::move(kept), options.prune_ffn);
  const std::uint64_t widest = dw_bytes(with_widths(source.model(), {.bits = 8}));
  return {std::min(allocate_widths(trial.model(), options, {}), widest),
          options.effort == Effort::tuned ? widest : 0};
}

void check_disk_space(const std::filesystem::path& output, const DiskSpace& space) {
  const AtomicFile file(output, space.model);
  const ScratchFile matrices(output, space.model);
  const ScratchFile teacher(output, space.teacher);
}

Calibrated calibrate(const FloatModel& source, const std::filesystem::path& output,
                     const QuantizeOptions& options, const std::shared_ptr<Executor>& executor,
                     const ProgressMeter& meter) {
  const FloatMode mode;
  const double analyzed = options.text.empty() ? 0.5 : 0.4;
  Analysis analysis = analyze(source, output, options, executor, meter.part(0, analyzed));
  ModelBuilder builder(source.model(), analysis.kept_layers, options.prune_ffn);
  ModelImpl& model = builder.model();
  std::vector<double> losses;
  losses.reserve(model.matrices.size());
  for (const NamedMatrix& named : model.matrices) {
    losses.push_back((*analysis.sensitivities)[builder.source_id(named.id)].unit_loss);
  }
  allocate_widths(model, options, losses);
  builder.begin(output);

  CalibrationReport details{.tokens = token_count(analysis.text.fitting)};
  fit_matrices(source, analysis, builder, details, executor, meter.part(analyzed, 0.94));
  model.config.kv_type = measure_model(source, analysis.text.held_out, builder, details, output,
                                       executor, meter.part(0.94, 1));
  Calibrated result{report_on(model, 0), std::move(analysis.text)};
  result.report.calibration = std::move(details);
  result.report.bytes = builder.write(output);
  return result;
}

}  // namespace drywood
