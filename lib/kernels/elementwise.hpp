// The kernels that walk along one row. codec/scalar.hpp defines their results.
#pragma once

#include <cstring>

#include "kernels/kernels.hpp"

namespace drywood::kernels {

using codec::group_size;
using codec::lanes;
using codec::quad;

template <class Isa>
struct Elementwise {
  using Floats = typename Isa::Floats;

  /// Reads at most `count` values; lanes past them are zero.
  [[gnu::always_inline]] static Floats load_up_to(const float* in, std::size_t count) {
    if (count >= lanes) return Isa::load(in);
    float padded[lanes] = {};
    std::memcpy(padded, in, count * sizeof(float));
    return Isa::load(padded);
  }

  [[gnu::always_inline]] static void store_up_to(float* out, std::size_t count, Floats values) {
    if (count >= lanes) return Isa::store(out, values);
    float padded[lanes];
    Isa::store(padded, values);
    std::memcpy(out, padded, count * sizeof(float));
  }

  [[gnu::always_inline]] static Floats clamp(Floats x, float limit) {
    return Isa::min(Isa::max(x, Isa::splat(-limit)), Isa::splat(limit));
  }

  [[gnu::always_inline]] static Floats exp(Floats x) {
    x = clamp(x, codec::exp_limit);
    const Floats shift = Isa::splat(codec::rounding_shift);
    const Floats shifted = Isa::fma(x, Isa::splat(codec::log2_e), shift);
    const Floats n = shifted - shift;
    const Floats r =
        Isa::fma(n, Isa::splat(-codec::ln2_low), Isa::fma(n, Isa::splat(-codec::ln2_high), x));
    Floats series = Isa::splat(codec::exp_series[0]);
    for (std::size_t k = 1; k < sizeof codec::exp_series / sizeof(float); ++k) {
      series = Isa::fma(series, r, Isa::splat(codec::exp_series[k]));
    }
    return Isa::times_power_of_two(series, shifted);
  }

  /// `size` is a multiple of 16. Returns the scale.
  [[gnu::always_inline]] static float quantize_span(const float* in, std::size_t size,
                                                    std::int8_t* out) {
    Floats magnitudes = Isa::splat(0);
    for (std::size_t i = 0; i < size; i += lanes) {
      magnitudes = Isa::max(Isa::abs(Isa::load(in + i)), magnitudes);
    }
    const float largest = Isa::largest(magnitudes);
    const bool zero = largest < codec::smallest_magnitude;
    const Floats inverse = Isa::splat(zero ? 0 : 127 / largest);
    for (std::size_t i = 0; i < size; i += lanes) {
      Isa::store_rounded(out + i, Isa::load(in + i) * inverse);
    }
    return zero ? 0 : largest / 127;
  }

  static void quantize(const float* in, std::size_t size, ActivationGroup* out) {
    for (std::size_t first = 0; first < size; first += group_size, ++out) {
      const float* values = in + first;
      float padded[group_size];
      if (size - first < group_size) {
        std::memset(padded, 0, sizeof padded);
        values = static_cast<float*>(std::memcpy(padded, values, (size - first) * sizeof(float)));
      }
      out->scale = quantize_span(values, group_size, out->values);
      for (std::size_t run = 0; run < 2; ++run) {
        for (std::size_t pair = 0; pair < 2; ++pair) {
          const std::int8_t* at = out->values + 16 * run + 2 * pair;
          int sum = 0;
          for (std::size_t i = 0; i < 16; i += quad) sum += at[i] + at[i + 1];
          out->starts[run][pair] = static_cast<std::int16_t>(-codec::level_bias * sum);
        }
      }
    }
  }

  static void norm(const float* in, const float* gain, std::size_t size, float epsilon,
                   float* out) {
    Floats squares = Isa::splat(0);
    for (std::size_t i = 0; i < size; i += lanes) {
      const Floats x = load_up_to(in + i, size - i);
      squares = Isa::fma(x, x, squares);
    }
    const float factor =
        1 / __builtin_sqrtf(Isa::sum(squares) / static_cast<float>(size) + epsilon);
    for (std::size_t i = 0; i < size; ++i) out[i] = in[i] * factor * gain[i];
  }

  static void layer_norm(const float* in, const float* gain, const float* bias, std::size_t size,
                         float epsilon, float* out) {
    Floats sums = Isa::splat(0);
    for (std::size_t i = 0; i < size; i += lanes) sums = sums + load_up_to(in + i, size - i);
    const float mean = Isa::sum(sums) / static_cast<float>(size);
    for (std::size_t i = 0; i < size; ++i) out[i] = in[i] - mean;
    norm(out, gain, size, epsilon, out);
    for (std::size_t i = 0; i < size; ++i) out[i] += bias[i];
  }

  static void rope(float* head, const float* turns, std::size_t pairs) {
    for (std::size_t i = 0; i < pairs; i += lanes) {
      const std::size_t left = pairs - i;
      const Floats a = load_up_to(head + i, left);
      const Floats b = load_up_to(head + pairs + i, left);
      const Floats cosine = load_up_to(turns + i, left);
      const Floats sine = load_up_to(turns + pairs + i, left);
      store_up_to(head + i, left, a * cosine - b * sine);
      store_up_to(head + pairs + i, left, b * cosine + a * sine);
    }
  }

  static void gate(float* gate, const float* up, std::size_t size, Activation activation) {
    for (std::size_t i = 0; i < size; i += lanes) {
      const Floats x = load_up_to(gate + i, size - i);
      Floats z = x;
      if (activation == Activation::gelu) {
        z = x * Isa::fma(x * x, Isa::splat(codec::gelu_cubic), Isa::splat(codec::gelu_linear));
      }
      Floats result = x / (Isa::splat(1) + exp(Isa::splat(0) - z));
      if (up != nullptr) result = result * load_up_to(up + i, size - i);
      store_up_to(gate + i, size - i, result);
    }
  }
};

}  // namespace drywood::kernels
