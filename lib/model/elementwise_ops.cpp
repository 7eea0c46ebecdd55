#include "model/elementwise_ops.hpp"

#include <algorithm>

#include "base/exact_math.hpp"

namespace drywood {

void ElementwiseOps::scale(std::span<float> values, float factor) {
  for (float& x : values) x *= factor;
}

void ElementwiseOps::scale_rows(std::span<float> values, std::span<const float> factors) {
  const std::size_t width = values.size() / factors.size();
  for (std::size_t r = 0; r < factors.size(); ++r) {
    ElementwiseOps::scale(values.subspan(r * width, width), factors[r]);
  }
}

void ElementwiseOps::add(std::span<float> sums, const float* values) {
  for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += values[i];
}

void ElementwiseOps::gather(std::span<const float* const> rows, std::size_t width, float* out) {
  for (const float* row : rows) out = std::copy_n(row, width, out);
}

void ElementwiseOps::soft_cap(std::span<float> values, float cap) {
  for (float& x : values) {
    x = static_cast<float>(cap * (1 - 2 / (exact::exp(2 * (x / double{cap})) + 1)));
  }
}

// The limits keep the results, and their products with a state, clear of subnormals.
void ElementwiseOps::decay(std::span<float> steps, std::span<const float> bias, const float* rates,
                           float* decays) {
  constexpr double limit = 30;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const double x = steps[i] + bias[i % bias.size()];
    const double step = x < limit ? exact::log(1 + exact::exp(std::max(-limit, x))) : x;
    steps[i] = static_cast<float>(step);
    decays[i] = static_cast<float>(
        exact::exp(std::min(0.0, std::max(-limit, rates[i % bias.size()] * step))));
  }
}

}  // namespace drywood
