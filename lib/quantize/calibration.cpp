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

constexpr std::size_t balanced_tokens = 4096;
/// Each expert sees only a part of them.
constexpr std::size_t balanced_mixture_tokens = 8192;
constexpr std::size_t calibrated_tokens = 10240;
constexpr std::size_t max_calibration_tokens = std::size_t{1} << 22;

std::vector<std::size_t> first_layers(std::size_t count) {
  std::vector<std::size_t> layers(count);
  std::iota(layers.begin(), layers.end(), 0);
  return layers;
}

/// The sensitivities cost more for each token than fitting does, and gain less from more tokens.
std::size_t sensitivity_tokens(std::size_t fitted) {
  return std::min(fitted, std::max<std::size_t>(2048, fitted / 4));
}

/// Sequences from all over the text.
Sequences sensitivity_text(const Sequences& fitting) {
  Sequences chosen(ceil_div(sensitivity_tokens(token_count(fitting)), fitting.front().size()));
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    chosen[i] = fitting[i * fitting.size() / chosen.size()];
  }
  return chosen;
}

/// Stands in for the source in work that runs the whole model.
constexpr int proxy_bits = 6;

/// The layers of the source that stay.
std::vector<std::size_t> layers_to_keep(const FloatModel& source, std::size_t dropped,
                                        const Sequences& text, const std::filesystem::path& output,
                                        WorkFile& work, const std::shared_ptr<Executor>& executor,
                                        const ProgressMeter& meter) {
  if (dropped == 0) return first_layers(source.config().layers.size());
  if (!work.has("kept layers")) {
    const Model proxy = make_proxy(source, proxy_bits, output, *executor, meter.part(0, 0.1));
    work.put("kept layers", choose_layers(proxy, dropped, text, executor, meter.part(0.1, 1)));
  }
  return work.get<std::size_t>("kept layers");
}

/// Rounds the tables that are only looked up, which nothing is known about.
void round_tables(const FloatModel& source, const ModelImpl& model, WorkFile& work,
                  Executor& executor, const ProgressMeter& meter) {
  for (const auto& [id, target, stored] : model.matrices) {
    if (target.column_factors != nullptr || work.has(ModelBuilder::tiles_name(id))) continue;
    const Buffer tiles(codec::tile_bytes(target));
    round_matrix(source, source.index_of(id), target, tiles.data(), executor, meter, "copying");
    work.put(ModelBuilder::tiles_name(id), tiles.bytes());
  }
}

/// Runs the new model as a host will, with both types of KV pages. Fills in the report's
/// divergences, and returns the type to use by default.
KvType measure_model(const FloatModel& source, const Sequences& held_out, ModelBuilder& builder,
                     const WorkFile& work, CalibrationReport& details,
                     const std::filesystem::path& output, const std::shared_ptr<Executor>& executor,
                     const ProgressMeter& meter) {
  FloatPredictions wanted(source, held_out, executor, meter.part(0, 0.4));
  const ScratchPath trial(output);
  builder.write(work, trial.path());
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

std::size_t tokens_to_fit(const ModelConfig& config, const QuantizeOptions& options) {
  if (options.text_tokens > max_calibration_tokens) {
    fail(ErrorCode::invalid_argument, "text_tokens: expected at most {}, found {}",
         max_calibration_tokens, options.text_tokens);
  }
  if (options.text_tokens != 0) return options.text_tokens;
  if (options.effort != Effort::balanced) return calibrated_tokens;
  return expert_share(config) != 0 ? balanced_mixture_tokens : balanced_tokens;
}

DiskSpace check_calibration(const FloatModel& source, const QuantizeOptions& options) {
  const std::size_t tokens =
      round_up(tokens_to_fit(source.config(), options), calibration_length(source.config()));
  const std::size_t layers = source.config().layers.size();
  check_droppable(source.config(), options.drop_layers);
  if (options.effort == Effort::tuned && options.drop_layers != 0 &&
      expert_share(source.config()) != 0) {
    fail(ErrorCode::invalid_argument,
         "drop_layers: effort tuned cannot train experts. Use effort calibrated");
  }
  // Which layers stay is not known yet.
  ModelBuilder trial(source.model(), first_layers(layers - options.drop_layers), options.prune_ffn);
  const std::uint64_t widest = dw_bytes(with_widths(source.model(), {.bits = 8}));
  const std::uint64_t model = std::min(allocate_widths(trial.model(), options, {}), widest);
  // A file may have fewer tokens than were asked for, and then the work file is left to grow.
  const std::size_t fitted = options.text.empty() ? tokens : std::min(tokens, calibrated_tokens);
  const std::uint64_t states = 2 * TextState::bytes_for(source.config(), fitted);
  return {model,
          model + states + Sensitivities::bytes_for(source.model(), sensitivity_tokens(fitted)),
          options.effort == Effort::tuned ? widest : 0};
}

void check_disk_space(const std::filesystem::path& output, const DiskSpace& space) {
  const AtomicFile file(output, space.model);
  const ScratchFile teacher(output, space.teacher);
}

Calibrated calibrate(const FloatModel& source, const std::filesystem::path& output,
                     const QuantizeOptions& options, WorkFile& work,
                     const std::shared_ptr<Executor>& executor, const ProgressMeter& meter) {
  const FloatMode mode;
  const std::size_t fitting =
      ceil_div(tokens_to_fit(source.config(), options), calibration_length(source.config()));
  const bool own_text = !options.text.empty();
  CalibrationText text = own_text ? read_calibration_text(source.model(), options.text, fitting)
                                  : builtin_calibration_text(source.model(), fitting);
  const std::size_t missing = own_text ? 0 : missing_sequences(text, fitting);
  const double written = 0.3 * ProgressMeter::fraction(missing, fitting + 4);
  if (missing > 0 && !work.has("sampled text")) {
    const ProgressMeter part = meter.part(0, written);
    const Model proxy = make_proxy(source, proxy_bits, output, *executor, part.part(0, 0.1));
    work.put("sampled text",
             joined(sample_sequences(proxy, 0, missing, executor, part.part(0.1, 1))));
  }
  if (missing > 0) add_missing_sequences(text, fitting, work.get<Token>("sampled text"));
  return calibrate_on(source, std::move(text), /*descends=*/false, output, options, work, executor,
                      meter.part(written, 1));
}

Calibrated calibrate_on(const FloatModel& source, CalibrationText text, bool descends,
                        const std::filesystem::path& output, const QuantizeOptions& options,
                        WorkFile& work, const std::shared_ptr<Executor>& executor,
                        const ProgressMeter& meter) {
  const FloatMode mode;
  const double chosen = options.drop_layers == 0 ? 0 : 0.15;
  const std::vector<std::size_t> kept = layers_to_keep(
      source, options.drop_layers, text.fitting, output, work, executor, meter.part(0, chosen));
  const ProgressMeter rest = meter.part(chosen, 1);
  Sensitivities sensitivities(source, work);
  sensitivities.measure(sensitivity_text(text.fitting), executor, rest.part(0, 0.2));

  ModelBuilder builder(source.model(), kept, options.prune_ffn);
  ModelImpl& model = builder.model();
  std::vector<double> losses;
  losses.reserve(model.matrices.size());
  for (const NamedMatrix& named : model.matrices) {
    losses.push_back(sensitivities.unit_loss(builder.source_id(named.id)));
  }
  allocate_widths(model, options, losses);

  CalibrationReport details{.tokens = token_count(text.fitting)};
  std::ranges::set_difference(first_layers(source.config().layers.size()), kept,
                              std::back_inserter(details.dropped_layers));
  round_tables(source, model, work, *executor, rest.part(0.2, 0.2));
  details.tensors =
      LayerFitter(source, sensitivities, text.fitting, descends, builder, work, executor)
          .fit(rest.part(0.2, 0.9));
  model.config.kv_type = measure_model(source, text.held_out, builder, work, details, output,
                                       executor, rest.part(0.9, 1));
  Calibrated result{report_on(model, 0), std::move(text)};
  result.report.calibration = std::move(details);
  result.report.bytes = builder.write(work, output);
  return result;
}

}  // namespace drywood
