// Decides which of the small model's answers go on to the large one.
#pragma once

#include <array>
#include <cstddef>
#include <optional>

#include "drywood/request.hpp"

namespace drywood::router {

/// From 0 to 1. Empty if the answer has no log-probabilities.
std::optional<double> confidence_of(const Completion& answer) noexcept;

/// An answer is judged by its rank among the recent ones, so confidence needs no calibration for
/// any model or task. The rank that passes moves with the escalations that are owed.
class Escalator {
 public:
  explicit Escalator(double target) noexcept : target_(target) {}

  /// Whether to escalate. An answer that the host `rejected` always is, and counts to the share.
  bool judge(double confidence, bool rejected) noexcept;

 private:
  double target_;
  double owed_ = 0;  // The target's escalations so far, less the real ones.
  std::array<double, 256> recent_{};
  std::size_t seen_ = 0;
};

}  // namespace drywood::router
