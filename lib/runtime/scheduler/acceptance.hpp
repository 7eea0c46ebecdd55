// Estimates how likely a drafter's tokens are to be accepted.
#pragma once

#include <algorithm>
#include <cmath>

namespace drywood::scheduler {

/// Tracks the recent acceptance rate, and calibrates the drafter's confidence by a factor on its
/// odds. The factor's logarithm is fitted by a Kalman filter, as in an online logistic regression.
class Acceptance {
 public:
  void record(double confidence, bool right) noexcept {
    const double outcome = right ? 1 : 0;
    const double expected = chance(confidence);
    variance_ = std::min(1 / (1 / variance_ + expected * (1 - expected)) + drift, initial_variance);
    factor_ = std::clamp(factor_ * std::exp(variance_ * (outcome - expected)), 1e-3, 1e2);
    samples_ = std::min(samples_ + 1, max_samples);
    rate_ += (outcome - rate_) / samples_;
  }

  /// The same estimates with little weight, so that a few new samples outweigh them.
  Acceptance as_prior() const noexcept {
    Acceptance prior;
    prior.factor_ = factor_;
    prior.rate_ = rate_;
    return prior;
  }

  /// The probability that a token which has not been proposed yet will be accepted.
  double rate() const noexcept { return rate_; }

  /// The probability that a token proposed with this confidence will be accepted.
  double chance(double confidence) const noexcept {
    return factor_ * confidence / (factor_ * confidence + 1 - confidence);
  }

 private:
  // Variances of the factor's logarithm.
  static constexpr double initial_variance = 0.7;
  static constexpr double drift = 0.01;  // Added with each sample.
  static constexpr double max_samples = 20;

  double factor_ = 1;
  double variance_ = initial_variance;
  double rate_ = 0.6;
  double samples_ = 5;  // How many samples `rate_` stands for.
};

}  // namespace drywood::scheduler
