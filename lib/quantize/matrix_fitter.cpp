#include "quantize/matrix_fitter.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "codec/tile_writer.hpp"

namespace drywood {
namespace {

/// Moving all the way also fits noise, of which more text leaves less.
float strength_for(std::size_t tokens) {
  return std::max(0.8F, static_cast<float>(tokens) / static_cast<float>(tokens + 4096));
}

}  // namespace

std::vector<float> column_energies(std::span<const Fit> fits) {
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

float damping_for(std::size_t columns, std::size_t tokens) {
  return 0.3F + 4 * static_cast<float>(columns) / static_cast<float>(tokens);
}

/// After pruning, the damage to repair outweighs the noise.
float MatrixFitter::correction_strength() const {
  return builder_.is_pruned() ? 1 : strength_for(tokens_);
}

/// The first position draws the attention of all others, so an error in its keys and values can
/// cost hundreds of times as much. Its weight follows the matrix for which that is most so.
std::vector<float> MatrixFitter::position_weights(std::span<const TensorId> ids,
                                                  std::size_t length) const {
  double ratio = 1;
  for (const TensorId& id : ids) {
    const double later = sensitivities_.fraction_after_first(id);
    ratio = std::max(ratio, (1 - later) / (later + 1e-9) * static_cast<double>(length));
  }
  std::vector<float> weights(length, 1);
  weights.at(0) = static_cast<float>(std::sqrt(std::min(ratio, 256.0)));
  return weights;
}

bool MatrixFitter::needs_even_groups(const TensorId& id) const {
  return builder_.planned(id).scaling == GroupScales::nibbles;
}

Fit MatrixFitter::make_fit(const TensorId& id, FloatMatrix weights, Matrix& rounded) const {
  const TensorId original = builder_.source_id(id);
  return {id, std::move(weights), sensitivities_.row_costs(original),
          sensitivities_.fisher_blocks(original), &rounded};
}

RoundedMatrix MatrixFitter::round(const Fit& fit, const Hessian& hessian, float damping,
                                  const Conditioning& conditioning, const RowOrder& order,
                                  Executor& executor,
                                  const std::function<void(std::size_t)>& advance) const {
  Matrix target = builder_.planned(fit.id);
  RoundedMatrix result{fit.id, Buffer(codec::tile_bytes(target)), conditioning.column_factors};
  target.column_factors = result.column_factors.data();
  target.bias = fit.rounded->bias;
  FeedbackRounder rounder(target, hessian, conditioning);
  if (descends_) rounder.add_descent(executor);
  const double cost = rounder.round(fit.weights, order, result.tiles.data(), executor, advance);
  codec::attach_tiles(target, result.tiles.data());
  *fit.rounded = target;

  const double fraction = sensitivities_.fraction_after_first(builder_.source_id(fit.id));
  // The damping inflates the cost of every error, so it is divided out of the estimate. Feedback
  // between rows gains about twice what the shrunk correlations show, and drift correction in
  // later matrices undoes a part of the rest.
  const double gain = std::accumulate(order.costs.begin(), order.costs.end(), 0.0) /
                      std::accumulate(fit.row_costs.begin(), fit.row_costs.end(), 0.0);
  const double left = 1 / (1.0 + strength_for(tokens_));
  result.loss = fraction * gain * left * cost / (1 + damping) / static_cast<double>(tokens_);
  return result;
}

void MatrixFitter::store(const RoundedMatrix& rounded) {
  work_.put(ModelBuilder::tiles_name(rounded.id), rounded.tiles.bytes());
  work_.put(ModelBuilder::factors_name(rounded.id), rounded.column_factors);
  work_.put(loss_name(rounded.id), std::array{rounded.loss});
}

void MatrixFitter::store(const TensorId& id, std::span<const float> values) {
  work_.put(ModelBuilder::vector_name(id), values);
}

}  // namespace drywood
