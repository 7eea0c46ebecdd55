#include "model/elementwise_ops.hpp"

#include <algorithm>
#include <array>

#include "base/checked.hpp"
#include "base/exact_math.hpp"
#include "base/thread_pool.hpp"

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

// Gemma caps a quarter of a million logits for each token.
void ElementwiseOps::soft_cap(std::span<float> values, float cap) {
  constexpr std::size_t step = 1024;
  const auto cap_part = [&](std::size_t task, std::size_t /*worker*/) {
    const std::span part = values.subspan(task * step, std::min(step, values.size() - task * step));
    std::array<double, step> powers;
    for (std::size_t i = 0; i < part.size(); ++i) powers[i] = 2 * (part[i] / double{cap});
    exact::exp_each(std::span(powers).first(part.size()));
    for (std::size_t i = 0; i < part.size(); ++i) {
      part[i] = static_cast<float>(cap * (1 - 2 / (powers[i] + 1)));
    }
  };
  const std::size_t tasks = ceil_div(values.size(), step);
  if (shared_ != nullptr) return parallel_for(*shared_, tasks, cap_part);
  for (std::size_t task = 0; task < tasks; ++task) cap_part(task, 0);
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
