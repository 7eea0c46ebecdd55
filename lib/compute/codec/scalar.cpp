#include "codec/scalar.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "base/compiler.hpp"
#include "base/fused.hpp"
#include "codec/constants.hpp"

namespace drywood::codec {
namespace {

float fold_lanes(std::array<float, lanes> sums) noexcept {
  for (std::size_t width = lanes / 2; width > 0; width /= 2) {
    for (std::size_t i = 0; i < width; ++i) sums[i] += sums[i + width];
  }
  return sums[0];
}

}  // namespace

float quantize_span(std::span<const float> values, std::int8_t* out) noexcept {
  float largest = 0;
  for (const float value : values) largest = std::max(largest, std::abs(value));
  const bool zero = largest < smallest_magnitude;
  const float inverse = zero ? 0 : 127 / largest;
  for (const float value : values) {
    const float scaled = value * inverse;
    *out++ = static_cast<std::int8_t>(std::bit_cast<std::uint32_t>(scaled + rounding_shift));
  }
  return zero ? 0 : largest / 127;
}

void hadamard_rotate(std::span<float> values) noexcept {
  for (std::size_t first = 0; first < values.size(); first += group_size) {
    float* group = &values[first];
    DRYWOOD_UNROLL(5)
    for (std::size_t width = 1; width < group_size; width *= 2) {
      DRYWOOD_UNROLL(32)
      for (std::size_t c = 0; c < group_size; ++c) {
        if ((c & width) != 0) continue;
        const float a = group[c];
        group[c] = a + group[c + width];
        group[c + width] = a - group[c + width];
      }
    }
  }
}

float clamped_exp(float x) noexcept {
  x = std::min(exp_limit, std::max(-exp_limit, x));
  const float shifted = exact::fma(x, log2_e, rounding_shift);
  const float n = shifted - rounding_shift;
  const float r = exact::fma(n, -ln2_low, exact::fma(n, -ln2_high, x));
  float series = 0;
  for (const float coefficient : exp_series) series = exact::fma(series, r, coefficient);
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(series) +
                              (std::bit_cast<std::uint32_t>(shifted) << 23));
}

float gated(float gate, const float* up, Activation activation) noexcept {
  float factor = up != nullptr ? *up : 1;
  float z = gate;
  switch (activation) {
    case Activation::identity: return gate * factor;
    case Activation::silu: break;
    case Activation::sigmoid: gate = 1; break;
    case Activation::gelu: z *= exact::fma(gate * gate, gelu_cubic, gelu_linear); break;
    case Activation::gelu_erf: {
      const float square = std::min(gate * gate, gelu_erf_limit);
      float series = 0;
      for (const float term : gelu_erf_series) series = exact::fma(series, square, term);
      z *= series;
      break;
    }
    case Activation::clamped_silu:
      gate = std::min(gate, clamped_silu_limit);
      z = gate * clamped_silu_slope;
      if (up != nullptr) factor = std::clamp(factor, -clamped_silu_limit, clamped_silu_limit) + 1;
  }
  return gate / (1 + clamped_exp(-z)) * factor;
}

float lane_sum(std::span<const float> values) noexcept {
  std::array<float, lanes> sums{};
  for (std::size_t i = 0; i < values.size(); ++i) sums[i % lanes] += values[i];
  return fold_lanes(sums);
}

float lane_dot(std::span<const float> values, const float* others) noexcept {
  std::array<float, lanes> sums{};
  for (std::size_t i = 0; i < values.size(); ++i) {
    sums[i % lanes] = exact::fma(values[i], others[i], sums[i % lanes]);
  }
  return fold_lanes(sums);
}

}  // namespace drywood::codec
