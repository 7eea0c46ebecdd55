#include "scheduler/cost_model.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>

namespace drywood::scheduler {
namespace {

// The filter's parameters, as variances of logarithms.
// The prior variance of each weight relative to the others.
constexpr double weight_variance = 0.5;
// The variance of the common scale after the first step, which runs with cold caches.
constexpr double scale_variance = 1.0;
// How much the machine's speed drifts in a step, through heat and other programs.
constexpr double speed_drift = 0.01;
constexpr double step_noise = 0.04;  // The noise of one measurement.
// With each step, the variances move by this share towards `weight_variance`.
constexpr double forgetting = 0.001;
// A step that a page fault or another program delayed counts as at most twice the predicted time.
constexpr double max_innovation = 0.7;
// A step over 7 times faster than predicted shows that the first step, which set the scale, was
// delayed. The excess rescales all weights equally. If it changed their ratios, rows could seem too
// expensive to try, and the estimate would never be corrected.
constexpr double min_innovation = -2;

}  // namespace

// Only the ratios of these initial weights matter, since the first step sets the scale.
CostModel::CostModel(double expert_share) noexcept
    : expert_share_(expert_share), weights_{4, 0.5, 0.75, 1, 1, 1, 0.1, 0.0005, 0.001, 4} {
  for (std::size_t i = 0; i < terms; ++i) {
    covariance_[i].fill(scale_variance);
    covariance_[i][i] += weight_variance;
  }
}

CostModel::Vector CostModel::parts(const StepShape& shape) const noexcept {
  const auto rows_between = [&](std::size_t low, std::size_t high) {
    return static_cast<double>(std::clamp(shape.rows, low, high) - low);
  };
  // The experts that the rows are expected to touch, in units of one row's.
  const double untouched = std::pow(1 - expert_share_, static_cast<double>(shape.rows));
  const double experts = expert_share_ > 0 ? (1 - untouched) / expert_share_ : 0;
  Vector parts{1,
               rows_between(0, 2),
               rows_between(2, 4),
               rows_between(4, 8),
               rows_between(8, 16),
               rows_between(16, SIZE_MAX),
               static_cast<double>(shape.logit_rows),
               shape.attended,
               shape.read,
               experts};
  for (std::size_t i = 0; i < terms; ++i) parts[i] *= weights_[i];
  return parts;
}

Time CostModel::predict(const StepShape& shape) const noexcept {
  const Vector all = parts(shape);
  return std::accumulate(all.begin(), all.end(), 0.0);
}

void CostModel::observe(const StepShape& shape, Time elapsed) noexcept {
  if (elapsed <= 0) return;  // The step was too short for the clock to measure.
  const Time predicted = predict(shape);
  if (observations_++ == 0) {
    for (double& weight : weights_) weight *= elapsed / predicted;
    return;
  }
  // The derivative of log(time) by a log(weight) is that term's share of the time.
  Vector shares = parts(shape);
  for (double& share : shares) share /= predicted;

  Vector spread{};
  for (std::size_t i = 0; i < terms; ++i) {
    for (double& entry : covariance_[i]) entry = entry * (1 - forgetting) + speed_drift;
    covariance_[i][i] += forgetting * weight_variance;
    spread[i] = std::inner_product(shares.begin(), shares.end(), covariance_[i].begin(), 0.0);
  }
  const double variance =
      std::inner_product(shares.begin(), shares.end(), spread.begin(), step_noise);
  const double error = std::log(elapsed / predicted);
  const double innovation = std::clamp(error, min_innovation, max_innovation);
  const double excess = std::min(error - innovation, 0.0);
  for (std::size_t i = 0; i < terms; ++i) {
    weights_[i] *= std::exp(spread[i] / variance * innovation + excess);
    for (std::size_t j = 0; j < terms; ++j) covariance_[i][j] -= spread[i] * spread[j] / variance;
  }
  // A weight's updates are proportional to its share of the time, so one that reached zero could
  // never grow again.
  const double least = *std::max_element(weights_.begin(), weights_.end() - 1) * 1e-7;
  for (double& weight : weights_) weight = std::max(weight, least);
}

}  // namespace drywood::scheduler
