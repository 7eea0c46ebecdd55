#include "scheduler/cost_model.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>

namespace drywood::scheduler {
namespace {

// Variances of logarithms.
constexpr double weight_doubt = 0.5;  // Of each weight against the others, before any step.
constexpr double scale_doubt = 1.0;   // Of all together after the first, which meets cold memory.
constexpr double speed_drift = 0.01;  // Of all weights together, per step: heat, other programs.
constexpr double step_noise = 0.04;   // Of one measurement.
// The share of `weight_doubt` that comes back with each step.
constexpr double forgetting = 0.001;
// A step that a page fault or another program held up counts as no more than twice as slow.
constexpr double max_surprise = 0.7;
// One that is over 7 times as fast shows that the first step, which set the scale, was held up. The
// excess must not bend the ratios: rows that seem too dear are never tried, and so never corrected.
constexpr double min_surprise = -2;

}  // namespace

StepShape StepShape::with(const kv::PageGroups& groups, std::size_t position, std::size_t count,
                          bool logits) const noexcept {
  const auto added = static_cast<double>(count);
  const double share = 1 / static_cast<double>(groups.size());
  StepShape shape{rows + count, logit_rows + (logits ? 1 : 0), attended, read};
  for (std::size_t group = 0; group < groups.size(); ++group) {
    const std::size_t window = groups.window(group) != 0 ? groups.window(group) : position + count;
    const auto before = static_cast<double>(std::min(position, window));
    // The rows that see one position more than the row before them; the rest see a whole window.
    const double rising = std::min(added, static_cast<double>(window) - before);
    shape.attended += share * (rising * (before + (rising + 1) / 2) +
                               (added - rising) * static_cast<double>(window));
    shape.read += share * (before + added);
  }
  return shape;
}

// Only the ratios matter, and those only at first: the first step sets the scale.
CostModel::CostModel() noexcept : weights_{4, 0.7, 1, 1, 1, 0.1, 0.0005, 0.001} {
  for (std::size_t i = 0; i < terms; ++i) {
    covariance_[i].fill(scale_doubt);
    covariance_[i][i] += weight_doubt;
  }
}

CostModel::Vector CostModel::parts(const StepShape& shape) const noexcept {
  const auto rows_between = [&](std::size_t low, std::size_t high) {
    return static_cast<double>(std::clamp(shape.rows, low, high) - low);
  };
  Vector parts{1,
               rows_between(0, 4),
               rows_between(4, 8),
               rows_between(8, 16),
               rows_between(16, SIZE_MAX),
               static_cast<double>(shape.logit_rows),
               shape.attended,
               shape.read};
  for (std::size_t i = 0; i < terms; ++i) parts[i] *= weights_[i];
  return parts;
}

Time CostModel::predict(const StepShape& shape) const noexcept {
  const Vector all = parts(shape);
  return std::accumulate(all.begin(), all.end(), 0.0);
}

void CostModel::observe(const StepShape& shape, Time elapsed) noexcept {
  if (elapsed <= 0) return;  // Too short for the clock.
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
    covariance_[i][i] += forgetting * weight_doubt;
    spread[i] = std::inner_product(shares.begin(), shares.end(), covariance_[i].begin(), 0.0);
  }
  const double variance =
      std::inner_product(shares.begin(), shares.end(), spread.begin(), step_noise);
  const double error = std::log(elapsed / predicted);
  const double surprise = std::clamp(error, min_surprise, max_surprise);
  const double excess = std::min(error - surprise, 0.0);
  for (std::size_t i = 0; i < terms; ++i) {
    weights_[i] *= std::exp(spread[i] / variance * surprise + excess);
    for (std::size_t j = 0; j < terms; ++j) covariance_[i][j] -= spread[i] * spread[j] / variance;
  }
  // A weight that shrank to nothing would have no share left by which to grow again.
  const double least = *std::max_element(weights_.begin(), weights_.end()) * 1e-7;
  for (double& weight : weights_) weight = std::max(weight, least);
}

}  // namespace drywood::scheduler
