// Descent on gradients that are mostly noise.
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
  std::vector<float> average;  ///< Of the iterates: the result so far.
  std::vector<float> momentum;
  std::vector<float> variance;  ///< The mean square of each gradient.
  std::uint64_t steps = 0;
  double loss = 0;  ///< Its recent mean.
};

/// Takes one step. A gradient or loss that is not finite counts as a step but changes nothing.
void descend(OptimizerState& state, std::span<const float> gradient, double loss);

}  // namespace drywood::tune
