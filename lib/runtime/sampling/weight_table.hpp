// exp(-gap) at a few operations a call, for sums over a whole vocabulary.
#pragma once

#include <array>
#include <cstddef>

#include "base/exact_math.hpp"

namespace drywood {

/// A token whose score lies further than this below the best one counts as impossible. The noise of
/// a draw spans less (-3.61 to 36.74), so it could not have been drawn.
constexpr double max_score_gap = 41;

class WeightTable {
 public:
  /// The first call must run under `FloatMode`, as all others.
  static const WeightTable& get() noexcept {
    static const WeightTable table;
    return table;
  }

  /// For a gap from 0 to `max_score_gap`, with a relative error under 1e-7.
  double weight(double gap) const noexcept {
    const int step = static_cast<int>(gap * steps_per_unit);
    const double rest = gap - step * (1 / steps_per_unit);
    return steps_[static_cast<std::size_t>(step)] * (1 - rest * (1 - rest * (0.5 - rest * sixth)));
  }

 private:
  static constexpr double steps_per_unit = 32;
  static constexpr double sixth = 1.0 / 6;

  WeightTable() noexcept {
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      steps_[i] = exact::exp(-static_cast<double>(i) / steps_per_unit);
    }
  }

  std::array<double, static_cast<std::size_t>(max_score_gap* steps_per_unit) + 1> steps_{};
};

}  // namespace drywood
