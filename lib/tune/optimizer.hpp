// An optimizer for gradients that are mostly noise: momentum, steps that shrink with a gradient's
// variance, and averaging of the iterates (Polyak and Juditsky, 1992).
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace drywood::tune {

/// All that a later step depends on. A checkpoint stores it.
struct OptimizerState {
  explicit OptimizerState(std::size_t size)
      : current(size), average(size), momentum(size), variance(size) {}

  std::vector<float> current;  ///< Where the next gradient is taken.
  std::vector<float> average;  ///< The average of the iterates, which is the result so far.
  std::vector<float> momentum;
  std::vector<float> variance;  ///< The mean square of each gradient.
  std::uint64_t steps = 0;
  double loss = 0;  ///< A moving average of the loss.
};

/// Takes one step. A gradient or loss that is not finite counts as a step but changes nothing.
void descend(OptimizerState& state, std::span<const float> gradient, double loss);

}  // namespace drywood::tune
