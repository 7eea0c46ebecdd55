#include "tune/optimizer.hpp"

#include <algorithm>
#include <cmath>

#include "base/cpu.hpp"

namespace drywood::tune {
namespace {

constexpr double warm_up_steps = 8;
constexpr double remembered_steps = 100;
constexpr float momentum_decay = 0.8F;
/// This fraction of the median variance is added to each variance, so that a parameter with almost
/// none does not take huge steps.
constexpr float damping_fraction = 0.3F;

/// The fraction of the loss that a step would remove if its gradient were free of noise. It decays
/// after the warm-up, because a run has too few tokens to determine every parameter: at a constant
/// rate, even the average drifts away from the optimum.
double step_fraction(double steps) {
  return std::min(steps / warm_up_steps, std::sqrt(warm_up_steps / steps));
}

float median_above_zero(std::vector<float> values) {
  std::erase(values, 0.0F);
  if (values.empty()) return 0;
  const auto middle = values.begin() + static_cast<std::ptrdiff_t>(values.size() / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace

/// A gradient's variance is proportional to the Hessian's diagonal, so dividing by it approximates
/// Newton's method.
void descend(OptimizerState& state, std::span<const float> gradient, double loss) {
  const FloatMode mode;
  const auto steps = static_cast<double>(++state.steps);
  const auto finite = [](float value) { return std::isfinite(value * value); };
  if (!std::isfinite(loss) || !std::ranges::all_of(gradient, finite)) return;
  const std::size_t size = gradient.size();

  const auto blend = static_cast<float>(1 / std::min(steps, remembered_steps));
  state.loss += (loss - state.loss) * blend;
  for (std::size_t i = 0; i < size; ++i) {
    state.variance[i] += (gradient[i] * gradient[i] - state.variance[i]) * blend;
  }
  const float damping = damping_fraction * median_above_zero(state.variance);
  if (damping == 0) return;
  std::vector<float> weights(size);
  double mean_square = 0;
  double this_square = 0;
  for (std::size_t i = 0; i < size; ++i) {
    weights[i] = damping / (state.variance[i] + damping);
    mean_square += weights[i] * state.variance[i];
    this_square += weights[i] * gradient[i] * gradient[i];
  }
  const auto rate = static_cast<float>(step_fraction(steps) * state.loss / mean_square *
                                       std::min(1.0, std::sqrt(mean_square / this_square)));
  const auto weight = static_cast<float>(2 / (steps + 1));
  for (std::size_t i = 0; i < size; ++i) {
    state.momentum[i] +=
        (rate * weights[i] * gradient[i] - state.momentum[i]) * (1 - momentum_decay);
    state.current[i] -= state.momentum[i];
    state.average[i] += (state.current[i] - state.average[i]) * weight;
  }
}

}  // namespace drywood::tune
