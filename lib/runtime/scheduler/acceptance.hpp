// How right a drafter has been of late.
#pragma once

#include <algorithm>
#include <cmath>

namespace drywood::scheduler {

/// Tracks the share of right guesses, and the factor by which the odds that the drafter claims are
/// off. The factor's logarithm is fitted by a Kalman filter, as in a logistic regression.
class Acceptance {
 public:
  void record(double confidence, bool right) noexcept {
    const double outcome = right ? 1 : 0;
    const double expected = chance(confidence);
    doubt_ = std::min(1 / (1 / doubt_ + expected * (1 - expected)) + drift, first_doubt);
    factor_ = std::clamp(factor_ * std::exp(doubt_ * (outcome - expected)), 1e-3, 1e2);
    guesses_ = std::min(guesses_ + 1, most_guesses);
    rate_ += (outcome - rate_) / guesses_;
  }

  /// The same estimates, but so light that a few new guesses outweigh them.
  Acceptance as_prior() const noexcept {
    Acceptance prior;
    prior.factor_ = factor_;
    prior.rate_ = rate_;
    return prior;
  }

  /// The chance of a guess that is yet to be made.
  double rate() const noexcept { return rate_; }

  /// The chance of one that was made.
  double chance(double confidence) const noexcept {
    return factor_ * confidence / (factor_ * confidence + 1 - confidence);
  }

 private:
  // Variances of the factor's logarithm.
  static constexpr double first_doubt = 0.7;
  static constexpr double drift = 0.01;  // With each guess.
  static constexpr double most_guesses = 20;

  double factor_ = 1;
  double doubt_ = first_doubt;
  double rate_ = 0.6;
  double guesses_ = 5;  // The weight of `rate_`.
};

}  // namespace drywood::scheduler
