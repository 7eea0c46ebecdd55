#include "quantize/layer_fitter.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "codec/tile_writer.hpp"
#include "quantize/feedback_rounding.hpp"
#include "quantize/pruning.hpp"
#include "tune/row_math.hpp"

namespace drywood {
namespace {

/// How far the weights move towards those that would undo the drift. Moving all the way also fits
/// noise, of which more text leaves less. After pruning, the damage to repair outweighs that noise.
float correction_strength(bool pruned, std::size_t tokens) {
  if (pruned) return 1;
  return std::max(0.8F, static_cast<float>(tokens) / static_cast<float>(tokens + 4096));
}

/// Error feedback moves errors into the directions in which the Hessian is small. Some are small
/// only in this kind of text, and some by chance, the more so with few tokens for each column.
/// Damping keeps it from relying on those.
float damping_for(std::size_t columns, std::size_t tokens) {
  return 0.3F + 4 * static_cast<float>(columns) / static_cast<float>(tokens);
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
      descends_(descends),
      token_weights_(length_),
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

/// The first position draws the attention of all others, so an error in its keys and values can
/// cost hundreds of times as much. Its weight follows the matrix for which that is most so.
void LayerFitter::weigh_first_position(std::size_t layer, std::span<const MatrixRole> roles) {
  double ratio = 1;
  for (const MatrixRole& role : roles) {
    const double later = sensitivities_.fraction_after_first({layer, role.name});
    ratio = std::max(ratio, (1 - later) / (later + 1e-9) * static_cast<double>(length_));
  }
  first_weight_ = static_cast<float>(std::sqrt(std::min(ratio, 256.0)));
}

/// Adds z zᵀ to the lower triangle, for each row z of one sequence. Rounding z to 7 bits adds far
/// less to the diagonal than the damping does.
void LayerFitter::add_to_hessian(const float* in, FloatMatrix& hessian) {
  const std::size_t width = hessian.rows;
  std::vector<float> squares(length_);
  for (std::size_t t = 0; t < length_; ++t)
    squares[t] = tune::dot(in + t * width, in + t * width, width);
  // The massive activations of a few positions would drown those of all others.
  const float limit = 64 * median_of(squares);
  for (std::size_t t = 0; t < length_; ++t) {
    token_weights_[t] = squares[t] > limit && limit > 0 ? std::sqrt(limit / squares[t]) : 1;
  }
  token_weights_[0] *= first_weight_;
  right_.assign(transpose({in, length_, width, width}), tune::Precision::bits7, executor_,
                token_weights_.data());
  add_gram_blocks(right_, hessian.rows, hessian[0], executor_);
}

/// Adds y zᵀ, for each row y of `left` and each z of the last `add_to_hessian`.
void LayerFitter::add_outer_products(const FloatMatrix& left, FloatMatrix& sums) {
  left_.assign(transpose(left.view()), tune::Precision::bits8, executor_, token_weights_.data());
  multiply(left_, right_, sums[0], true, executor_);
}

std::vector<TensorLoss> LayerFitter::fit(const ProgressMeter& meter) {
  const std::size_t layers = source_.config().layers.size();
  const std::span<const std::size_t> kept = builder_.kept_layers();
  const std::array<std::pair<std::string, FloatMatrix*>, 2> states{
      {{"float state", &float_state_}, {"fitted state", &state_}}};
  // They differ if the process was killed between writing one and the other.
  std::size_t done = work_.step(states[0].first);
  if (done != work_.step(states[1].first)) done = 0;
  for (const auto& [name, state] : states) {
    if (done > 0) work_.read(name, std::as_writable_bytes(std::span(state->values)));
  }
  const auto in_layers = static_cast<double>(layers);
  const double split = in_layers / (in_layers + 3);  // The head takes about as long as 3 layers.
  while (done < layers) {
    fitted_layers_ = static_cast<std::size_t>(std::ranges::lower_bound(kept, done) - kept.begin());
    stage_ = format_text("layers.{}", fitted_layers_);
    const ProgressMeter part = meter.part(0, split).step(done, layers);
    std::ranges::binary_search(kept, done) ? fit_layer(done, part) : drop_layer(done, part);
    runner_.forget_weights();
    ++done;
    for (const auto& [name, state] : states) work_.put(name, state->values, done);
  }
  if (!work_.has(source_.head().name() + " loss")) fit_head(meter.part(split, 1));

  std::vector<TensorLoss> losses;
  for (const auto& [id, matrix, stored] : builder_.model().matrices) {
    if (matrix.column_factors == nullptr) continue;
    losses.push_back({id.name(), codec::format_bits(matrix.format), codec::tile_bytes(matrix),
                      work_.get<double>(id.name() + " loss").at(0)});
  }
  std::ranges::stable_sort(losses, std::greater(), &TensorLoss::divergence);
  return losses;
}

void LayerFitter::drop_layer(std::size_t index, const ProgressMeter& meter) {
  const FloatLayer layer = source_.read_layer(index);
  for_sequences(meter, [&](std::size_t first) {
    runner_.advance(float_state_[first],
                    [&](ForwardPass& pass) { pass.run_layer(index, layer.weights); });
  });
}

void LayerFitter::fit_layer(std::size_t index, const ProgressMeter& meter) {
  Layer layer{index, source_.read_layer(index), source_.model().weights.layers[index]};
  fit_sublayer(layer, Sublayer::mixer, meter.part(0, 0.35));
  fit_sublayer(layer, Sublayer::ffn, meter.part(0.35, 1));
}

/// Rounds the input matrices first, and then fits the output matrix to what those really give.
void LayerFitter::fit_sublayer(Layer& layer, Sublayer sublayer, const ProgressMeter& meter) {
  std::vector<MatrixRole> inputs;
  for (const MatrixRole& role : input_roles) {
    if (role.sublayer != sublayer || !layer.floats.matrices.contains(role.name)) continue;
    inputs.push_back(role);
  }
  const auto steps = [&](ForwardPass& pass) {
    pass.run_sublayer(layer.source_index, layer.rounded, sublayer);
  };
  weigh_first_position(layer.source_index, inputs);
  const InputSums sums = sum_inputs(steps, true, meter.part(0, 0.1));
  weigh_first_position(layer.source_index, std::array{output_role(sublayer)});
  const FloatMatrix wanted = advance_float(layer, sublayer, meter.part(0.1, 0.4));

  std::vector<Fit> fits;
  for (const MatrixRole& role : inputs) {
    Fit& fit = fits.emplace_back(make_fit({fitted_layers_, role.name},
                                          std::move(layer.floats.matrices.at(role.name)),
                                          layer.rounded.*role.member));
    if (!layer.channels.empty()) prune_rows(fit, layer);
  }
  const Hessian hessian = factorize(sums.hessian, fits);
  undo_drift(hessian, sums.drift, fits);
  const Rounded rounded = round(hessian, std::exchange(fits, {}), meter.part(0.4, 0.6));
  fit_output(layer, sublayer, wanted, meter.part(0.6, 1));
}

/// Sums over the inputs of the first matrix that `steps` reach.
LayerFitter::InputSums LayerFitter::sum_inputs(const LayerRunner::Steps& steps, bool with_drift,
                                               const ProgressMeter& meter) {
  const std::size_t hidden = state_.columns;
  InputSums sums{FloatMatrix(hidden, hidden),
                 with_drift ? FloatMatrix(hidden, hidden) : FloatMatrix()};
  FloatMatrix difference(length_, hidden);
  for_sequences(meter, [&](std::size_t first) {
    if (with_drift) {
      std::copy_n(runner_.input_of(nullptr, float_state_[first], steps), length_ * hidden,
                  difference[0]);
    }
    const float* z = runner_.input_of(nullptr, state_[first], steps);
    add_to_hessian(z, sums.hessian);
    if (!with_drift) return;
    tune::add_multiple(-1, z, length_ * hidden, difference[0]);
    add_outer_products(difference, sums.drift);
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
                      if (prunes) add_to_hessian(in, hessian);
                    });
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
void LayerFitter::fit_output(Layer& layer, Sublayer sublayer, const FloatMatrix& wanted,
                             const ProgressMeter& meter) {
  const MatrixRole role = output_role(sublayer);
  FloatMatrix weights = std::move(layer.floats.matrices.at(role.name));
  if (!layer.channels.empty()) weights = pick_columns(weights, layer.channels);
  Fit fit = make_fit({fitted_layers_, role.name}, std::move(weights), layer.rounded.*role.member);

  const std::size_t width = fit.weights.columns;
  FloatMatrix inputs(tokens_, width);
  FloatMatrix sums(width, width);
  // The sum of (weights z - wanted output) zᵀ, which is the gradient of the squared error.
  FloatMatrix gradient(state_.columns, width);
  FloatMatrix errors(length_, state_.columns);
  const tune::PackedMatrix packed(fit.weights.view(), tune::Precision::bits12, executor_);
  const auto steps = [&](ForwardPass& pass) {
    pass.run_sublayer(layer.source_index, layer.rounded, sublayer);
  };
  for_sequences(meter.part(0, 0.6), [&](std::size_t first) {
    std::copy_n(runner_.input_of(fit.rounded, state_[first], steps), length_ * width,
                inputs[first]);
    left_.assign(inputs.block(first, 0, length_, width), tune::Precision::bits12, executor_);
    multiply(left_, packed, errors[0], false, executor_);
    tune::add_multiple(-1, wanted[first], errors.values.size(), errors[0]);
    add_to_hessian(inputs[first], sums);
    add_outer_products(errors, gradient);
  });
  symmetrize(sums);
  const Hessian hessian = factorize(std::exchange(sums, {}), {&fit, 1});
  hessian.add_solution(gradient, -correction_strength(builder_.is_pruned(), tokens_), fit.weights,
                       executor_);

  const Rounded rounded = round(hessian, {&fit, 1}, meter.part(0.6, 0.9));
  for_sequences(meter.part(0.9, 1), [&](std::size_t first) {
    runner_.advance(state_[first], [&](ForwardPass& pass) {
      pass.project_output(layer.source_index, layer.rounded, sublayer, inputs[first]);
    });
  });
}

void LayerFitter::fit_head(const ProgressMeter& meter) {
  const bool tied = source_.config().tied_head;
  stage_ = source_.head().name();
  first_weight_ = 1;
  Matrix rounded = source_.model().weights.head;
  const auto steps = [&](ForwardPass& pass) { pass.logits(rounded, 0, length_, nullptr); };
  InputSums sums = sum_inputs(steps, !tied, meter.part(0, 0.1));
  float_state_ = state_ = {};
  Fit head = make_fit(source_.head(), source_.read(source_.head()), rounded);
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
  round(hessian, {&head, 1}, meter.part(0.1, 1));
}

LayerFitter::Fit LayerFitter::make_fit(const TensorId& id, FloatMatrix weights,
                                       Matrix& rounded) const {
  const TensorId original = builder_.source_id(id);
  return {id, std::move(weights), sensitivities_.row_costs(original),
          sensitivities_.fisher_blocks(original), &rounded};
}

void LayerFitter::prune_rows(Fit& fit, Layer& layer) {
  fit.weights = pick_rows(fit.weights, layer.channels);
  fit.row_costs = pick(fit.row_costs.data(), layer.channels);
  fit.fisher_blocks = {};
  const float*& bias = fit.rounded->bias;
  if (bias == nullptr) return;
  bias = layer.biases.emplace_back(pick(bias, layer.channels)).data();
  work_.put(ModelBuilder::vector_name({fit.id.layer, fit.id.role, true}), layer.biases.back());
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

/// `sums` is the sum of z zᵀ, where z is the input of all the matrices.
Hessian LayerFitter::factorize(const FloatMatrix& sums, std::span<const Fit> fits) const {
  return {sums, damping_for(sums.columns, tokens_), column_energies(fits), executor_};
}

/// Folds into the weights the linear estimate of the float model's input from the quantized one's.
void LayerFitter::undo_drift(const Hessian& hessian, const FloatMatrix& drift,
                             std::span<Fit> fits) {
  FloatMatrix estimate(drift.rows, drift.columns);
  hessian.add_solution(drift, correction_strength(builder_.is_pruned(), tokens_), estimate,
                       executor_);
  right_.assign(transpose(estimate.view()), tune::Precision::bits12, executor_);
  for (Fit& fit : fits) {
    left_.assign(fit.weights.view(), tune::Precision::bits12, executor_);
    multiply(left_, right_, fit.weights[0], true, executor_);
  }
}

/// Conditions and rounds matrices that read one input, and puts them in the work file.
LayerFitter::Rounded LayerFitter::round(const Hessian& hessian, std::span<const Fit> fits,
                                        const ProgressMeter& meter) {
  const auto target_of = [&](const Fit& fit) {
    return builder_.model().matrices[matrix_index(builder_.model(), fit.id)].matrix;
  };
  const bool even = std::ranges::any_of(
      fits, [&](const Fit& fit) { return target_of(fit).scaling == GroupScales::nibbles; });
  const Conditioning conditioning(hessian, column_energies(fits), even, executor_);
  Rounded result{conditioning.column_factors};
  std::size_t all_rows = 0;
  for (const Fit& fit : fits) all_rows += fit.weights.rows;
  std::size_t rows_done = 0;
  for (const Fit& fit : fits) {
    const std::string name = fit.id.name();
    Matrix target = target_of(fit);
    target.column_factors = result.column_factors.data();
    target.bias = fit.rounded->bias;
    const Buffer& tiles = result.tiles.emplace_back(codec::tile_bytes(target));
    const RowOrder order(fit.weights, fit.row_costs, fit.fisher_blocks, executor_);
    FeedbackRounder rounder(target, hessian, conditioning);
    if (descends_) rounder.add_descent(executor_);
    const double cost =
        rounder.round(fit.weights, order, tiles.data(), executor_,
                      [&](std::size_t rows) { meter.report(name, rows_done += rows, all_rows); });
    codec::attach_tiles(target, tiles.data());
    *fit.rounded = target;

    const double fraction = sensitivities_.fraction_after_first(builder_.source_id(fit.id));
    // The damping inflates the cost of every error, so it is divided out of the estimate. Feedback
    // between rows gains about twice what the shrunk correlations show, and drift correction in
    // later matrices undoes a part of the rest.
    const double gain = std::accumulate(order.costs.begin(), order.costs.end(), 0.0) /
                        std::accumulate(fit.row_costs.begin(), fit.row_costs.end(), 0.0);
    const double left = 1 / (1.0 + correction_strength(false, tokens_));
    const double loss = fraction * gain * left * cost / (1 + damping_for(target.columns, tokens_)) /
                        static_cast<double>(tokens_);
    work_.put(ModelBuilder::tiles_name(fit.id), tiles.bytes());
    work_.put(ModelBuilder::factors_name(fit.id), result.column_factors);
    work_.put(name + " loss", std::array{loss});
  }
  return result;
}

}  // namespace drywood
