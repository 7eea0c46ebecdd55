// Predicts a step's time from its bytes and multiply-adds.
#pragma once

#include <array>
#include <span>

#include "profile/sweep.hpp"

namespace drywood::profile {

/// A roofline with a rounded corner. With r the time to read and m the time to multiply, a part of
/// a step takes (r^overlap + m^overlap)^(1 / overlap) + rows * ms_a_row.
struct PartModel {
  double ms_a_byte = 0;
  double ms_a_product = 0;
  double overlap = 0;  ///< 1: the two times add up. Large: only the longer counts.
  double ms_a_row = 0;

  double predict(const Cost& cost) const;
};

struct StepModel {
  std::array<PartModel, step_parts.size()> parts{};  ///< The first takes `other_ms` too.

  /// Looks at no time in `cost`.
  double predict(const StepCost& cost) const;
  /// The prediction's excess, as a share of the measured time.
  double error(const StepCost& cost) const { return predict(cost) / cost.ms() - 1; }
};

/// On the samples that are not held out.
StepModel fit_step_model(std::span<const Sample> samples);

}  // namespace drywood::profile
