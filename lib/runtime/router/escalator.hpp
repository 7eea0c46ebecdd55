// Decides which of the small model's answers go on to the large one.
#pragma once

#include <array>
#include <cstddef>
#include <optional>

#include "drywood/request.hpp"

namespace drywood::router {

/// The geometric mean of the probabilities of the answer's tokens, or nothing if it has no
/// log-probabilities.
std::optional<double> confidence_of(const Completion& answer) noexcept;

/// Escalates the least confident answers, up to a target share of all answers. It compares an
/// answer's rank among the recent ones with a threshold, so confidence needs no calibration for a
/// model or task. The threshold rises while too few answers have been escalated, and falls while
/// too many have.
class Escalator {
 public:
  explicit Escalator(double target) noexcept : target_(target) {}

  /// Returns whether to escalate. An answer that the host has `rejected` is always escalated, and
  /// counts towards the target share.
  bool judge(double confidence, bool rejected) noexcept;

 private:
  double target_;
  // The escalations that the target calls for so far, minus those that happened.
  double deficit_ = 0;
  std::array<double, 256> recent_{};
  std::size_t seen_ = 0;
};

}  // namespace drywood::router
