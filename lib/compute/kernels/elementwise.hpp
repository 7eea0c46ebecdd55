// The kernels that walk along one row. codec/scalar.hpp defines their results.
#pragma once

#include <cmath>
#include <cstring>

#include "kernels/kernels.hpp"

namespace drywood::kernels {

using codec::block_size;
using codec::group_size;
using codec::KvBlock;
using codec::lanes;
using codec::max_head_size;
using codec::quad;
using codec::segment_size;

/// Stands in for `std::min`. A kernel file must emit no shared inline function, since the linker
/// could hand that copy to code that runs on a CPU without its instructions.
DRYWOOD_ALWAYS_INLINE constexpr std::size_t lesser(std::size_t a, std::size_t b) {
  return a < b ? a : b;
}

/// Calls `body(i, j)` for each pair of indices with no loop left, so arrays can be registers.
template <std::size_t Outer, std::size_t Inner, class Body>
DRYWOOD_ALWAYS_INLINE DRYWOOD_FLATTEN inline void unrolled(const Body& body) {
  DRYWOOD_UNROLL(32)
  for (std::size_t i = 0; i < Outer * Inner; ++i) body(i / Inner, i % Inner);
}

/// Whether a panel of weights with nibble scales holds their products with those scales.
template <class Isa>
concept Folds = requires(typename Isa::Quads quads, typename Isa::Scales scales) {
  Isa::fold_scales(quads, scales);
};

template <class Isa>
struct Elementwise {
  using Floats = typename Isa::Floats;

  /// Reads at most `count` values; lanes past them are zero.
  DRYWOOD_ALWAYS_INLINE static Floats load_up_to(const float* in, std::size_t count) {
    if (count >= lanes) return Isa::load(in);
    float padded[lanes] = {};
    std::memcpy(padded, in, count * sizeof(float));
    return Isa::load(padded);
  }

  DRYWOOD_ALWAYS_INLINE static void store_up_to(float* out, std::size_t count, Floats values) {
    if (count >= lanes) return Isa::store(out, values);
    float padded[lanes];
    Isa::store(padded, values);
    std::memcpy(out, padded, count * sizeof(float));
  }

  DRYWOOD_ALWAYS_INLINE static Floats clamp(Floats x, float limit) {
    return Isa::min(Isa::max(x, Isa::splat(-limit)), Isa::splat(limit));
  }

  DRYWOOD_ALWAYS_INLINE static Floats exp(Floats x) {
    return exp_of_negative(Isa::min(x, Isa::splat(codec::exp_limit)));
  }

  /// `exp` without the upper clamp, for arguments that cannot exceed it.
  DRYWOOD_ALWAYS_INLINE static Floats exp_of_negative(Floats x) {
    x = Isa::max(x, Isa::splat(-codec::exp_limit));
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

  /// Quantizes `size` values, a multiple of 16, to int8 by their largest magnitude. Returns the
  /// scale.
  DRYWOOD_ALWAYS_INLINE static float quantize_span(const float* in, std::size_t size,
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

  /// Loads one group of a matrix's input, of whose row `size` values remain, and pads it with
  /// zeros. With `factors`, it multiplies by them and applies the Hadamard rotation.
  DRYWOOD_ALWAYS_INLINE static void load_group(const float* in, const float* factors,
                                               std::size_t size, Floats (&out)[2]) {
    const auto half = [&](const float* values, std::size_t first) {
      return size > first ? load_up_to(values + first, size - first) : Isa::splat(0);
    };
    out[0] = half(in, 0);
    out[1] = half(in, lanes);
    if (factors == nullptr) return;
    const Floats low = Isa::hadamard(out[0] * half(factors, 0));
    const Floats high = Isa::hadamard(out[1] * half(factors, lanes));
    out[0] = low + high;
    out[1] = low - high;
  }

  DRYWOOD_FLATTEN static void quantize(const float* in, std::size_t size, std::size_t span,
                                       const float* factors, ActivationGroup* out) {
    // Other cores read these lines in the previous operation, so ask for them early.
    for (std::size_t i = 0; i < size; i += group_size) prefetch_to_write(out + i / group_size);
    Floats staged[codec::max_span / group_size][2];
    for (std::size_t first = 0; first < size;) {
      Floats magnitudes = Isa::splat(0);
      std::size_t groups = 0;
      for (const std::size_t end = lesser(size, first + span); first < end; first += group_size) {
        Floats(&values)[2] = staged[groups++];
        load_group(in + first, factors != nullptr ? factors + first : nullptr, size - first,
                   values);
        magnitudes = Isa::max(Isa::max(Isa::abs(values[0]), Isa::abs(values[1])), magnitudes);
      }
      const float largest = Isa::largest(magnitudes);
      const bool zero = largest < codec::smallest_magnitude;
      const Floats inverse = Isa::splat(zero ? 0 : 127 / largest);
      const float scale = zero ? 0 : largest / 127;
      std::int32_t start = 0;
      for (std::size_t g = 0; g < groups; ++g, ++out) {
        Isa::store_group(*out, staged[g][0] * inverse, staged[g][1] * inverse);
        out->scale = scale;
        start -= 128 * (out->sums[0] + out->sums[1]);
      }
      if constexpr (Folds<Isa>) std::memcpy((out - groups)->starts[2], &start, sizeof start);
    }
  }

  static void norm(const float* in, const float* gain, std::size_t size, float epsilon,
                   float* out) {
    Floats squares = Isa::splat(0);
    for (std::size_t i = 0; i < size; i += lanes) {
      const Floats x = load_up_to(in + i, size - i);
      squares = Isa::fma(x, x, squares);
    }
    const float factor = 1 / std::sqrt(Isa::sum(squares) / static_cast<float>(size) + epsilon);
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

  static void rope(float* head, const float* cos_sin, std::size_t pairs) {
    for (std::size_t i = 0; i < pairs; i += lanes) {
      const std::size_t left = pairs - i;
      const Floats a = load_up_to(head + i, left);
      const Floats b = load_up_to(head + pairs + i, left);
      const Floats cosine = load_up_to(cos_sin + i, left);
      const Floats sine = load_up_to(cos_sin + pairs + i, left);
      store_up_to(head + i, left, a * cosine - b * sine);
      store_up_to(head + pairs + i, left, b * cosine + a * sine);
    }
  }

  static void gate(float* gate, const float* up, std::size_t size, Activation activation) {
    const Floats one = Isa::splat(1);
    for (std::size_t i = 0; i < size; i += lanes) {
      Floats x = load_up_to(gate + i, size - i);
      Floats factor = up != nullptr ? load_up_to(up + i, size - i) : one;
      Floats z = x;
      if (activation == Activation::gelu) {
        z = x * Isa::fma(x * x, Isa::splat(codec::gelu_cubic), Isa::splat(codec::gelu_linear));
      } else if (activation == Activation::gelu_erf) {
        const Floats square = Isa::min(x * x, Isa::splat(codec::gelu_erf_limit));
        Floats series = Isa::splat(0);
        for (const float term : codec::gelu_erf_series) {
          series = Isa::fma(series, square, Isa::splat(term));
        }
        z = x * series;
      } else if (activation == Activation::clamped_silu) {
        x = Isa::min(x, Isa::splat(codec::clamped_silu_limit));
        z = x * Isa::splat(codec::clamped_silu_slope);
        if (up != nullptr) factor = clamp(factor, codec::clamped_silu_limit) + one;
      } else if (activation == Activation::sigmoid) {
        x = one;
      }
      if (activation != Activation::identity) x = x / (one + exp(Isa::splat(0) - z));
      store_up_to(gate + i, size - i, x * factor);
    }
  }

  /// Takes four outputs at a time, so that their sums do not wait for each other. Those past the
  /// end repeat the last one.
  static void dense(const DenseOp& op, std::size_t row, std::size_t first, std::size_t end) {
    constexpr std::size_t step = 4;
    const std::size_t size = op.inputs;
    const float* in = op.in + row * size;
    float* out = op.out + row * (op.weights.size() / size);
    for (; first < end; first += step) {
      Floats sums[step];
      const float* weights[step];
      unrolled<step, 1>([&](std::size_t j, std::size_t) {
        sums[j] = Isa::splat(0);
        weights[j] = op.weights.data() + lesser(first + j, end - 1) * size;
      });
      std::size_t i = 0;
      for (; i + lanes <= size; i += lanes) {
        unrolled<step, 1>([&](std::size_t j, std::size_t) {
          sums[j] = Isa::fma(Isa::load(weights[j] + i), Isa::load(in + i), sums[j]);
        });
      }
      for (std::size_t j = 0; j < lesser(step, end - first); ++j) {
        Floats all = sums[j];
        if (i < size) {
          all = Isa::fma(load_up_to(weights[j] + i, size - i), load_up_to(in + i, size - i), all);
        }
        const float sum = Isa::sum(all);
        out[first + j] = op.bias != nullptr ? sum + op.bias[first + j] : sum;
      }
    }
  }
};

}  // namespace drywood::kernels
