#include "quantize/layer_fitter.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "codec/tile_writer.hpp"
#include "quantize/feedback_rounding.hpp"
#include "quantize/pruning.hpp"

namespace drywood {
namespace {

/// How far the weights move towards those that would undo the drift. Moving all the way also fits
/// noise, of which more text leaves less. After pruning, the damage to repair outweighs that noise.
float correction_strength(bool pruned, std::size_t tokens) {
  if (pruned) return 1;
  return std::max(0.5F, static_cast<float>(tokens) / static_cast<float>(tokens + 16384));
}

/// Error feedback moves errors into the directions in which the Hessian is small. Some are small
/// only in this kind of text, and some by chance, the more so with few tokens for each column.
/// Damping keeps it from relying on those.
float damping_for(std::size_t columns, std::size_t tokens) {
  return 0.15F + 2 * static_cast<float>(columns) / static_cast<float>(tokens);
}

/// The fraction of a matrix's sensitivity that is not due to the first position of each sequence.
/// That position's keys and values matter most, but its input is so alike in all sequences that
/// error feedback leaves it almost no error.
double fraction_after_first(std::span<const float> token_costs, std::size_t length) {
  double all = 1e-30;
  double later = 0;
  for (std::size_t t = 0; t < token_costs.size(); ++t) {
    all += token_costs[t];
    if (t % length != 0) later += token_costs[t];
  }
  return later / all;
}

/// sum += leftᵀ right, which sums the outer products of their rows.
void add_outer_products(const FloatMatrix& left, const FloatMatrix& right, FloatMatrix& sum,
                        Executor& executor) {
  multiply_dense({transpose(left.view()), right.view(), sum[0], sum.columns, true}, executor);
}

}  // namespace

LayerFitter::LayerFitter(const FloatModel& source, const Sensitivities& sensitivities,
                         const Sequences& text, ModelBuilder& builder,
                         const std::shared_ptr<Executor>& executor)
    : source_(source),
      sensitivities_(sensitivities),
      builder_(builder),
      executor_(*executor),
      length_(text.front().size()),
      tokens_(token_count(text)),
      runner_(source, length_, executor),
      float_state_(runner_.embed(text)),
      state_(float_state_) {}

/// Calls `body` with the first row of each sequence.
template <class Body>
void LayerFitter::for_sequences(const ProgressMeter& meter, const Body& body) {
  for (std::size_t first = 0; first < tokens_; first += length_) {
    body(first);
    meter.report(stage_, first + length_, tokens_);
  }
}

/// A token counts more where the errors of these matrices cost more. Each cost comes from a single
/// random gradient, so a few tokens would dominate if it were the weight. Its square root is used.
void LayerFitter::set_token_weights(std::size_t layer, std::span<const std::string_view> roles) {
  const auto count = static_cast<double>(tokens_);
  std::vector<double> weights(tokens_, 1e-6);
  for (const std::string_view role : roles) {
    const std::vector<float>& costs = sensitivities_[{layer, role}].token_costs;
    const double total = std::accumulate(costs.begin(), costs.end(), 1e-30);
    for (std::size_t t = 0; t < tokens_; ++t) weights[t] += costs[t] / total * count;
  }
  double total = 0;
  for (double& weight : weights) total += weight = std::sqrt(weight);
  token_roots_.clear();
  for (const double weight : weights) {
    token_roots_.push_back(static_cast<float>(std::sqrt(weight / total * count)));
  }
}

/// Copies the rows of the sequence that starts at `first`, each times the root of its weight.
void LayerFitter::weigh(std::size_t first, const float* in, FloatMatrix& out) const {
  for (std::size_t r = 0; r < length_; ++r, in += out.columns) {
    std::transform(in, in + out.columns, out[r],
                   [root = token_roots_[first + r]](float x) { return x * root; });
  }
}

void LayerFitter::drop_layer(std::size_t index, const ProgressMeter& meter) {
  stage_ = format_text("layers.{}", fitted_layers_);
  const FloatLayer layer = source_.read_layer(index);
  for_sequences(meter, [&](std::size_t first) {
    runner_.advance(float_state_[first],
                    [&](ForwardPass& pass) { pass.run_layer(index, layer.weights); });
  });
}

void LayerFitter::fit_layer(std::size_t index, const ProgressMeter& meter) {
  stage_ = format_text("layers.{}", fitted_layers_);
  Layer layer{index, source_.read_layer(index), source_.model().weights.layers[index], {}};
  fit_sublayer(layer, Sublayer::mixer, meter.part(0, 0.35));
  fit_sublayer(layer, Sublayer::ffn, meter.part(0.35, 1));
  ++fitted_layers_;
}

/// Rounds the input matrices first, and then fits the output matrix to what those really give.
void LayerFitter::fit_sublayer(Layer& layer, Sublayer sublayer, const ProgressMeter& meter) {
  std::vector<MatrixRole> inputs;
  std::vector<std::string_view> weighing;  // The up projection stands for the gate as well.
  for (const MatrixRole& role : input_roles) {
    if (role.sublayer != sublayer || !layer.floats.matrices.contains(role.name)) continue;
    inputs.push_back(role);
    if (role.name != "gate") weighing.push_back(role.name);
  }
  set_token_weights(layer.source_index, weighing);
  const auto steps = [&](ForwardPass& pass) {
    pass.run_sublayer(layer.source_index, layer.rounded, sublayer);
  };
  const InputSums sums = sum_inputs(steps, true, meter.part(0, 0.15));
  set_token_weights(layer.source_index, std::array{output_role(sublayer).name});
  const FloatMatrix wanted = advance_float(layer, sublayer, meter.part(0.15, 0.5));

  std::vector<Fit> fits;
  for (const MatrixRole& role : inputs) {
    Fit& fit = fits.emplace_back(make_fit({fitted_layers_, role.name},
                                          std::move(layer.floats.matrices.at(role.name)),
                                          layer.rounded.*role.member));
    if (!layer.channels.empty()) prune_rows(fit, layer.channels);
    fit.correction = product(fit.weights, sums.drift);
  }
  const std::vector<Buffer> tiles = round(sums.hessian, std::move(fits), meter.part(0.5, 0.55));
  fit_output(layer, sublayer, wanted, meter.part(0.55, 1));
}

/// Sums over the inputs of the first matrix that `steps` reach.
LayerFitter::InputSums LayerFitter::sum_inputs(const LayerRunner::Steps& steps, bool with_drift,
                                               const ProgressMeter& meter) {
  const std::size_t hidden = state_.columns;
  InputSums sums{FloatMatrix(hidden, hidden),
                 with_drift ? FloatMatrix(hidden, hidden) : FloatMatrix()};
  FloatMatrix x(length_, hidden);
  FloatMatrix z(length_, hidden);
  for_sequences(meter, [&](std::size_t first) {
    weigh(first, runner_.input_of(nullptr, state_[first], steps), z);
    add_gram_matrix(z.view(), sums.hessian, executor_);
    if (!with_drift) return;
    weigh(first, runner_.input_of(nullptr, float_state_[first], steps), x);
    for (std::size_t i = 0; i < x.values.size(); ++i) x.values[i] -= z.values[i];
    add_outer_products(x, z, sums.drift, executor_);
  });
  symmetrize(sums.hessian);
  return sums;
}

/// Takes the float state through the sublayer, and chooses the FFN channels to keep. Returns what
/// the output matrix should give, without its bias, to bring the quantized state to the same place.
FloatMatrix LayerFitter::advance_float(Layer& layer, Sublayer sublayer,
                                       const ProgressMeter& meter) {
  const MatrixRole role = output_role(sublayer);
  const Matrix& output = layer.floats.weights.*role.member;
  const std::size_t width = (builder_.model().weights.layers[fitted_layers_].*role.member).columns;
  const bool prunes = width < output.columns;
  FloatMatrix hessian = prunes ? FloatMatrix(output.columns, output.columns) : FloatMatrix();
  FloatMatrix inputs(prunes ? length_ : 0, output.columns);
  FloatMatrix wanted(tokens_, state_.columns);
  // The output also makes up for the state's error so far, unless a norm after it would distort
  // that.
  const ResidualSpec& residual = source_.config().layers[layer.source_index].residual;
  const float gain = residual.post_norm ? 0 : 1 / residual.scale;
  const auto steps = [&](ForwardPass& pass) {
    pass.run_sublayer(layer.source_index, layer.floats.weights, sublayer);
  };
  for_sequences(meter, [&](std::size_t first) {
    runner_.advance(float_state_[first], steps,
                    [&](const Matrix& matrix, const float* in, const float* out) {
                      if (&matrix != &output) return;
                      for (std::size_t r = first; r < first + length_; ++r, out += output.rows) {
                        for (std::size_t c = 0; c < output.rows; ++c) {
                          const float bias = output.bias != nullptr ? output.bias[c] : 0;
                          wanted[r][c] = out[c] + gain * (float_state_[r][c] - state_[r][c]) - bias;
                        }
                      }
                      if (!prunes) return;
                      weigh(first, in, inputs);
                      add_gram_matrix(inputs.view(), hessian, executor_);
                    });
  });
  if (prunes) {
    symmetrize(hessian);
    const std::vector<float>& costs = sensitivities_[{layer.source_index, role.name}].row_costs;
    layer.channels =
        choose_channels(layer.floats.matrices.at(role.name), hessian, costs, width, executor_);
  }
  return wanted;
}

/// Rounds the output matrix, and takes the quantized state through the sublayer.
void LayerFitter::fit_output(Layer& layer, Sublayer sublayer, const FloatMatrix& wanted,
                             const ProgressMeter& meter) {
  const MatrixRole role = output_role(sublayer);
  FloatMatrix weights = std::move(layer.floats.matrices.at(role.name));
  if (!layer.channels.empty()) weights = pick_columns(weights, layer.channels);
  std::vector<Fit> fits;
  Fit& fit = fits.emplace_back(
      make_fit({fitted_layers_, role.name}, std::move(weights), layer.rounded.*role.member));

  const std::size_t width = fit.weights.columns;
  FloatMatrix inputs(tokens_, width);
  FloatMatrix hessian(width, width);
  fit.correction = FloatMatrix(state_.columns, width);
  FloatMatrix y(length_, state_.columns);
  FloatMatrix z(length_, width);
  const auto steps = [&](ForwardPass& pass) {
    pass.run_sublayer(layer.source_index, layer.rounded, sublayer);
  };
  for_sequences(meter.part(0, 0.8), [&](std::size_t first) {
    std::copy_n(runner_.input_of(fit.rounded, state_[first], steps), z.values.size(),
                inputs[first]);
    weigh(first, inputs[first], z);
    weigh(first, wanted[first], y);
    add_gram_matrix(z.view(), hessian, executor_);
    add_outer_products(y, z, fit.correction, executor_);
  });
  symmetrize(hessian);
  multiply_dense({fit.weights.view(), hessian.view(), fit.correction[0], width, true, -1},
                 executor_);

  const std::vector<Buffer> tiles = round(hessian, std::move(fits), meter.part(0.8, 0.9));
  for_sequences(meter.part(0.9, 1), [&](std::size_t first) {
    runner_.advance(state_[first], [&](ForwardPass& pass) {
      pass.project_output(layer.source_index, layer.rounded, sublayer, inputs[first]);
    });
  });
}

std::vector<TensorLoss> LayerFitter::fit_head(const ProgressMeter& meter) {
  const bool tied = source_.config().tied_head;
  stage_ = source_.head().name();
  token_roots_.assign(tokens_, 1);
  Matrix rounded = source_.model().weights.head;
  const auto steps = [&](ForwardPass& pass) { pass.logits(rounded, 0, length_, nullptr); };
  InputSums sums = sum_inputs(steps, !tied, meter.part(0, 0.1));
  float_state_ = state_ = {};
  std::vector<Fit> fits;
  Fit& head = fits.emplace_back(make_fit(source_.head(), source_.read(source_.head()), rounded));
  if (tied) {
    // Errors also cost where a row is looked up. That happens about as often as its token is
    // predicted, which is about what the row's cost measures, so the two Hessians can be added.
    const FloatMatrix& lookups = sensitivities_[head.id].embedding_fisher;
    const float factor = static_cast<float>(tokens_) /
                         std::accumulate(head.row_costs.begin(), head.row_costs.end(), 0.0F);
    for (std::size_t i = 0; i < lookups.values.size(); ++i) {
      sums.hessian.values[i] += factor * lookups.values[i];
    }
  } else {
    head.correction = product(head.weights, sums.drift);
  }
  round(sums.hessian, std::move(fits), meter.part(0.1, 1));
  std::ranges::stable_sort(losses_, std::greater(), &TensorLoss::divergence);
  return std::move(losses_);
}

LayerFitter::Fit LayerFitter::make_fit(const TensorId& id, FloatMatrix weights,
                                       Matrix& rounded) const {
  const TensorId original = builder_.source_id(id);
  return {id,
          std::move(weights),
          {},
          sensitivities_[original].row_costs,
          sensitivities_.fisher_blocks(original),
          &rounded};
}

void LayerFitter::prune_rows(Fit& fit, std::span<const std::size_t> kept) {
  fit.weights = pick_rows(fit.weights, kept);
  fit.row_costs = pick(fit.row_costs.data(), kept);
  fit.fisher_blocks = {};
  const float*& bias = fit.rounded->bias;
  if (bias != nullptr)
    bias = builder_.replace_vector({fit.id.layer, fit.id.role, true}, pick(bias, kept));
}

FloatMatrix LayerFitter::product(const FloatMatrix& left, const FloatMatrix& right) const {
  FloatMatrix out(left.rows, right.columns);
  multiply_dense({left.view(), right.view(), out[0], out.columns}, executor_);
  return out;
}

/// The mean square of each column of the weights, in which a row counts as much as its errors cost.
std::vector<float> LayerFitter::column_energies(std::span<const Fit> fits) {
  std::vector<double> sums(fits.front().weights.columns);
  double total = 1e-300;
  for (const Fit& fit : fits) {
    for (std::size_t r = 0; r < fit.weights.rows; ++r) {
      const double cost = fit.row_costs[r];
      const float* row = fit.weights[r];
      for (std::size_t c = 0; c < sums.size(); ++c) sums[c] += cost * row[c] * row[c];
      total += cost;
    }
  }
  std::vector<float> energies(sums.size());
  for (std::size_t c = 0; c < sums.size(); ++c) energies[c] = static_cast<float>(sums[c] / total);
  return energies;
}

/// Corrects, conditions and rounds matrices that read one input z, and hands them to the builder.
/// `sums` is the sum of z zᵀ. Returns the memory that each `Fit::rounded` then points into.
std::vector<Buffer> LayerFitter::round(const FloatMatrix& sums, std::vector<Fit> fits,
                                       const ProgressMeter& meter) {
  const float damping = damping_for(sums.columns, tokens_);
  const Hessian hessian(sums, damping, column_energies(fits), executor_);
  const float strength = correction_strength(builder_.is_pruned(), tokens_);
  std::size_t all_rows = 0;
  for (Fit& fit : fits) {
    hessian.add_solution(std::exchange(fit.correction, {}), strength, fit.weights, executor_);
    all_rows += fit.weights.rows;
  }
  const Conditioning conditioning(hessian, column_energies(fits), executor_);
  const float* factors = builder_.keep_floats(conditioning.column_factors);

  std::vector<Buffer> buffers;
  std::size_t rows_done = 0;
  for (const Fit& fit : fits) {
    const std::string name = fit.id.name();
    const std::size_t index = matrix_index(builder_.model(), fit.id);
    Matrix& target = builder_.model().matrices[index].matrix;
    target.column_factors = factors;
    const Buffer& tiles = buffers.emplace_back(codec::tile_bytes(target));
    const RowOrder order(fit.weights, fit.row_costs, fit.fisher_blocks);
    const double cost =
        FeedbackRounder(target, hessian, conditioning)
            .round(fit.weights, order, tiles.data(), executor_,
                   [&](std::size_t rows) { meter.report(name, rows_done += rows, all_rows); });
    builder_.keep_tiles(index, tiles.bytes());

    const float* bias = fit.rounded->bias;
    *fit.rounded = target;
    fit.rounded->bias = bias;
    codec::attach_tiles(*fit.rounded, tiles.data());
    const double fraction =
        fraction_after_first(sensitivities_[builder_.source_id(fit.id)].token_costs, length_);
    // The damping inflates the cost of every error, so it is divided out of the estimate.
    losses_.push_back({name, codec::format_bits(target.format), tiles.size(),
                       fraction * cost / (1 + damping) / static_cast<double>(tokens_)});
  }
  return buffers;
}

}  // namespace drywood
