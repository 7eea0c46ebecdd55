#include "quantize/layer_fitter.hpp"

#include <algorithm>
#include <numeric>

#include "codec/tile_writer.hpp"
#include "quantize/pruning.hpp"
#include "tune/row_math.hpp"

namespace drywood {
namespace {

/// Whether these are the matrices of a shared expert. The experts beside it then take the states
/// through the sublayer.
bool is_shared_expert(const LayerInWork& layer, Sublayer sublayer) {
  return sublayer == Sublayer::ffn && layer.spec.experts.count != 0;
}

}  // namespace

LayerFitter::LayerFitter(const FloatModel& source, const Sensitivities& sensitivities,
                         const Sequences& text, bool descends, ModelBuilder& builder,
                         WorkFile& work, const std::shared_ptr<Executor>& executor)
    : source_(source),
      sensitivities_(sensitivities),
      builder_(builder),
      work_(work),
      executor_(*executor),
      length_(text.front().size()),
      tokens_(token_count(text)),
      hidden_(source.config().hidden),
      matrices_(sensitivities, builder, work, tokens_, descends),
      products_(executor_),
      runner_(source, length_, executor),
      float_state_(runner_.embed_text(text)),
      state_(float_state_) {}

template <class Body>
void LayerFitter::for_sequences(const ProgressMeter& meter, const Body& body) {
  state_.for_sequences(meter, stage_, body);
}

void LayerFitter::weigh_positions(const LayerInWork& layer, std::span<const MatrixRole> roles) {
  std::vector<TensorId> ids;
  for (const MatrixRole& role : roles) ids.push_back({layer.source_index, role.name});
  position_weights_ = matrices_.position_weights(ids, length_);
}

std::vector<TensorLoss> LayerFitter::fit(const ProgressMeter& meter) {
  const std::size_t layers = source_.config().layers.size();
  const std::span<const std::size_t> kept = builder_.kept_layers();
  const std::array<std::pair<std::string, TextState*>, 2> states{
      {{"float state", &float_state_}, {"fitted state", &state_}}};
  // They differ if the process was killed between writing one and the other.
  std::size_t done = work_.step(states[0].first);
  if (done != work_.step(states[1].first)) done = 0;
  for (const auto& [name, state] : states) {
    if (done > 0) work_.read(name, std::as_writable_bytes(state->values()));
  }
  const auto in_layers = static_cast<double>(layers);
  const double split = in_layers / (in_layers + 3);  // The head takes about as long as 3 layers.
  while (done < layers) {
    fitted_layers_ = static_cast<std::size_t>(std::ranges::lower_bound(kept, done) - kept.begin());
    stage_ = format_text("layers.{}", fitted_layers_);
    const ProgressMeter part = meter.part(0, split).step(done, layers);
    std::ranges::binary_search(kept, done) ? fit_layer(done, part) : drop_layer(done, part);
    runner_.close_layer();
    ++done;
    for (const auto& [name, state] : states) work_.put(name, state->values(), done);
  }
  if (!work_.has(MatrixFitter::loss_name(source_.head()))) fit_head(meter.part(split, 1));

  std::vector<TensorLoss> losses;
  for (const auto& [id, matrix, stored] : builder_.model().matrices) {
    if (matrix.column_factors == nullptr) continue;
    losses.push_back({id.name(), codec::format_bits(matrix.format), codec::tile_bytes(matrix),
                      work_.get<double>(MatrixFitter::loss_name(id)).at(0)});
  }
  std::ranges::stable_sort(losses, std::greater(), &TensorLoss::divergence);
  return losses;
}

void LayerFitter::drop_layer(std::size_t index, const ProgressMeter& meter) {
  const FloatLayer layer = runner_.open_layer(index);
  for_sequences(meter, [&](std::size_t first) {
    runner_.advance(float_state_.sequence(first),
                    [&](ForwardPass& pass) { pass.run_layer(index, layer.weights); });
  });
}

void LayerFitter::fit_layer(std::size_t index, const ProgressMeter& meter) {
  const LayerSpec& spec = source_.config().layers[index];
  LayerInWork layer{index, fitted_layers_, spec, runner_.open_layer(index),
                    source_.model().weights.layers[index]};
  const bool mixture = spec.experts.count != 0;
  const double mixed = mixture ? 0.15 : 0.35;
  const double fed = spec.input.width != 0 ? 0.9 : 1;
  const double dense = !mixture ? fed : spec.ffn.width != 0 ? mixed + 0.1 : mixed;
  fit_sublayer(layer, Sublayer::mixer, meter.part(0, mixed));
  if (spec.ffn.width != 0) fit_sublayer(layer, Sublayer::ffn, meter.part(mixed, dense));
  if (mixture) {
    fit_experts(
        {source_, sensitivities_, matrices_, runner_, float_state_, state_, executor_, stage_},
        layer, meter.part(dense, fed));
  }
  if (spec.input.width != 0) fit_sublayer(layer, Sublayer::layer_input, meter.part(fed, 1));
  if (!spec.output_scale) return;
  for_sequences(meter.part(1, 1), [&](std::size_t first) {
    for (TextState* state : {&float_state_, &state_}) {
      runner_.advance(state->sequence(first),
                      [&](ForwardPass& pass) { pass.finish_layer(index, layer.rounded); });
    }
  });
}

/// Rounds the input matrices first, and then fits the output matrix to what those really give.
void LayerFitter::fit_sublayer(LayerInWork& layer, Sublayer sublayer, const ProgressMeter& meter) {
  std::vector<MatrixRole> inputs;
  for (const MatrixRole& role : input_roles) {
    if (role.sublayer != sublayer || !layer.floats.matrices.contains(role.name)) continue;
    inputs.push_back(role);
  }
  weigh_positions(layer, inputs);
  const InputSums sums =
      sum_inputs(nullptr, layer.steps(layer.rounded, sublayer), true, meter.part(0, 0.1));
  weigh_positions(layer, std::array{output_role(sublayer)});
  const FloatMatrix wanted = advance_float(layer, sublayer, meter.part(0.1, 0.4));

  std::vector<Fit> fits;
  for (const MatrixRole& role : inputs) {
    Fit& fit = fits.emplace_back(make_fit(layer, role));
    if (!layer.channels.empty()) prune_rows(fit, layer);
  }
  const Hessian hessian = factorize(sums.hessian, fits);
  undo_drift(hessian, sums.drift, fits);
  round(hessian, std::exchange(fits, {}), layer.results, meter.part(0.4, 0.6));
  if (sublayer == Sublayer::layer_input) fit_input_projection(layer, meter.part(0.6, 0.6));
  fit_output(layer, sublayer, wanted, meter.part(0.6, 1));
}

/// Its input is the embedding, which has not drifted.
void LayerFitter::fit_input_projection(LayerInWork& layer, const ProgressMeter& meter) {
  const Fit fit = make_fit(layer, input_projection_role);
  const InputSums sums =
      sum_inputs(fit.rounded, layer.steps(layer.rounded, Sublayer::layer_input), false, meter);
  round(factorize(sums.hessian, {&fit, 1}), {&fit, 1}, layer.results, meter);
}

/// Sums over the inputs of `matrix` or, if that is null, of the first matrix that `steps` reach.
InputSums LayerFitter::sum_inputs(const Matrix* matrix, const LayerRunner::Steps& steps,
                                  bool with_drift, const ProgressMeter& meter) {
  InputSums sums{FloatMatrix(hidden_, hidden_),
                 with_drift ? FloatMatrix(hidden_, hidden_) : FloatMatrix()};
  for_sequences(meter, [&](std::size_t first) {
    FloatMatrix x;
    if (with_drift) {
      x = {runner_.input_of(matrix, float_state_.sequence(first), steps), length_, hidden_};
    }
    const float* z = runner_.input_of(matrix, state_.sequence(first), steps);
    products_.add_inputs(std::move(x), z, position_weights_, sums);
  });
  symmetrize(sums.hessian);
  return sums;
}

/// Takes the float state through the sublayer, and chooses the FFN channels to keep. Returns what
/// the output matrix should give, without its bias, to bring the quantized state to the same place.
FloatMatrix LayerFitter::advance_float(LayerInWork& layer, Sublayer sublayer,
                                       const ProgressMeter& meter) {
  const MatrixRole role = output_role(sublayer);
  const Matrix& output = layer.floats.weights.*role.member;
  const std::size_t width = builder_.planned({layer.index, role.name}).columns;
  const bool prunes = width < output.columns;
  const bool shared = is_shared_expert(layer, sublayer);
  FloatMatrix hessian = prunes ? FloatMatrix(output.columns, output.columns) : FloatMatrix();
  FloatMatrix wanted(tokens_, hidden_);
  const float gain = shared ? 0 : layer.gain_on_state_error();
  const LayerRunner::Steps steps = layer.steps(layer.floats.weights, sublayer);
  for_sequences(meter, [&](std::size_t first) {
    const LayerRunner::Observers observers{.products = [&](const LinearOp& op) {
      if (op.weights != &output) return;
      const float* out = op.out;
      for (std::size_t r = first; r < first + length_; ++r, out += output.rows) {
        for (std::size_t c = 0; c < output.rows; ++c) {
          const float bias = output.bias != nullptr ? output.bias[c] : 0;
          wanted[r][c] = out[c] + gain * (float_state_[r][c] - state_[r][c]) - bias;
        }
      }
      if (prunes) products_.add_to_hessian(op.in, position_weights_, hessian);
    }};
    shared ? runner_.observe(float_state_.sequence(first), steps, observers)
           : runner_.advance(float_state_.sequence(first), steps, observers);
  });
  if (prunes) {
    symmetrize(hessian);
    const std::vector<float> costs = sensitivities_.row_costs({layer.source_index, role.name});
    layer.channels =
        choose_channels(layer.floats.matrices.at(role.name), hessian, costs, width, executor_);
  }
  return wanted;
}

/// Rounds the output matrix, and takes the quantized state through the sublayer.
void LayerFitter::fit_output(LayerInWork& layer, Sublayer sublayer, const FloatMatrix& wanted,
                             const ProgressMeter& meter) {
  Fit fit = make_fit(layer, output_role(sublayer));
  if (!layer.channels.empty())
    fit.weights = pick_columns(fit.weights, std::exchange(layer.channels, {}));

  const std::size_t width = fit.weights.columns;
  FloatMatrix inputs(tokens_, width);
  FloatMatrix sums(width, width);
  // The sum of (weights z - wanted output) zᵀ, which is the gradient of the squared error.
  FloatMatrix gradient(hidden_, width);
  FloatMatrix errors(length_, hidden_);
  const tune::PackedMatrix packed(fit.weights.view(), tune::Precision::bits12, executor_);
  tune::PackedMatrix rows;
  const LayerRunner::Steps steps = layer.steps(layer.rounded, sublayer);
  for_sequences(meter.part(0, 0.6), [&](std::size_t first) {
    std::copy_n(runner_.input_of(fit.rounded, state_.sequence(first), steps), length_ * width,
                inputs[first]);
    rows.assign(inputs.block(first, 0, length_, width), tune::Precision::bits12, executor_);
    multiply(rows, packed, errors[0], false, executor_);
    tune::add_multiple(-1, wanted[first], errors.values.size(), errors[0]);
    products_.add_to_hessian(inputs[first], position_weights_, sums);
    products_.add(errors, gradient);
  });
  symmetrize(sums);
  const Hessian hessian = factorize(std::exchange(sums, {}), {&fit, 1});
  hessian.add_solution(gradient, -matrices_.correction_strength(), fit.weights, executor_);

  round(hessian, {&fit, 1}, layer.results, meter.part(0.6, 0.9));
  if (is_shared_expert(layer, sublayer)) return;
  for_sequences(meter.part(0.9, 1), [&](std::size_t first) {
    runner_.advance(state_.sequence(first), [&](ForwardPass& pass) {
      pass.project_output(layer.source_index, layer.rounded, sublayer, inputs[first]);
    });
  });
}

void LayerFitter::fit_head(const ProgressMeter& meter) {
  const bool tied = source_.config().tied_head;
  stage_ = source_.head().name();
  position_weights_.assign(length_, 1);
  Matrix rounded = source_.model().weights.head;
  const auto steps = [&](ForwardPass& pass) { pass.logits(rounded, 0, length_, nullptr); };
  InputSums sums = sum_inputs(nullptr, steps, !tied, meter.part(0, 0.1));
  float_state_ = state_ = {};
  Fit head = matrices_.make_fit(source_.head(), source_.read(source_.head()), rounded);
  if (tied) {
    // Errors also cost where a row is looked up. That happens about as often as its token is
    // predicted, which is about what the row's cost measures, so the two Hessians can be added.
    const FloatMatrix lookups = sensitivities_.embedding_fisher();
    const float factor = static_cast<float>(tokens_) /
                         std::accumulate(head.row_costs.begin(), head.row_costs.end(), 0.0F);
    for (std::size_t i = 0; i < lookups.values.size(); ++i) {
      sums.hessian.values[i] += factor * lookups.values[i];
    }
  }
  const Hessian hessian = factorize(sums.hessian, {&head, 1});
  if (!tied) undo_drift(hessian, sums.drift, {&head, 1});
  std::vector<RoundedMatrix> results;
  round(hessian, {&head, 1}, results, meter.part(0.1, 1));
}

/// Takes the floats away from the layer, unless they have to run again.
Fit LayerFitter::make_fit(LayerInWork& layer, const MatrixRole& role) const {
  FloatMatrix& floats = layer.floats.matrices.at(role.name);
  return matrices_.make_fit(
      {layer.index, role.name},
      is_shared_expert(layer, role.sublayer) ? floats : std::exchange(floats, {}),
      layer.rounded.*role.member);
}

void LayerFitter::prune_rows(Fit& fit, LayerInWork& layer) {
  fit.weights = pick_rows(fit.weights, layer.channels);
  fit.row_costs = pick(fit.row_costs.data(), layer.channels);
  fit.fisher_blocks = {};
  const float*& bias = fit.rounded->bias;
  if (bias == nullptr) return;
  bias = layer.vectors.emplace_back(pick(bias, layer.channels)).data();
  matrices_.store({fit.id.layer, fit.id.role, true}, layer.vectors.back());
}

/// `sums` is the sum of z zᵀ, where z is the input of all the matrices.
Hessian LayerFitter::factorize(const FloatMatrix& sums, std::span<const Fit> fits) const {
  return {sums, damping_for(sums.columns, tokens_), column_energies(fits), executor_};
}

void LayerFitter::undo_drift(const Hessian& hessian, const FloatMatrix& drift,
                             std::span<Fit> fits) const {
  const DriftEstimate estimate(hessian, drift, matrices_.correction_strength(), executor_);
  for (Fit& fit : fits) estimate.fold_into(fit.weights, executor_);
}

/// Conditions and rounds matrices that read one input, and puts them in the work file.
void LayerFitter::round(const Hessian& hessian, std::span<const Fit> fits,
                        std::vector<RoundedMatrix>& results, const ProgressMeter& meter) {
  const bool even = std::ranges::any_of(
      fits, [&](const Fit& fit) { return matrices_.needs_even_groups(fit.id); });
  const Conditioning conditioning(hessian, column_energies(fits), even, executor_);
  std::size_t all_rows = 0;
  for (const Fit& fit : fits) all_rows += fit.weights.rows;
  std::size_t rows_done = 0;
  for (const Fit& fit : fits) {
    const std::string name = fit.id.name();
    const RowOrder order(fit.weights, fit.row_costs, fit.fisher_blocks, executor_);
    results.push_back(matrices_.round(
        fit, hessian, damping_for(hessian.columns(), tokens_), conditioning, order, executor_,
        [&](std::size_t rows) { meter.report(name, rows_done += rows, all_rows); }));
    matrices_.store(results.back());
  }
}

}  // namespace drywood
