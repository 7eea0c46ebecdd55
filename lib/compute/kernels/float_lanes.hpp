// The float half of a trait (see kernel_set.hpp), for every instruction set that has vectors.
#pragma once

#include <bit>

#include "kernels/elementwise.hpp"
#include "kernels/registers.hpp"

namespace drywood::kernels {
namespace {

template <class Register>
struct FloatLanes {
  using Batch = typename Register::Batch;
  static constexpr std::size_t width = Batch::size;
  static constexpr std::size_t batches = lanes / width;

  struct Floats {
    typename Register::Stored at[batches];

    DRYWOOD_ALWAYS_INLINE Batch operator[](std::size_t i) const { return at[i]; }
    Floats operator+(Floats b) const {
      return each([&](std::size_t i) { return (*this)[i] + b[i]; });
    }
    Floats operator-(Floats b) const {
      return each([&](std::size_t i) { return (*this)[i] - b[i]; });
    }
    Floats operator*(Floats b) const {
      return each([&](std::size_t i) { return (*this)[i] * b[i]; });
    }
    Floats operator/(Floats b) const {
      return each([&](std::size_t i) { return Register::divide((*this)[i], b[i]); });
    }
  };

  /// The lanes whose register i is `batch(i)`.
  template <class Make>
  DRYWOOD_ALWAYS_INLINE DRYWOOD_FLATTEN static Floats each(const Make& batch) {
    if constexpr (batches == 1) {
      return {{batch(0)}};
    } else if constexpr (batches == 2) {
      return {{batch(0), batch(1)}};
    } else {
      return {{batch(0), batch(1), batch(2), batch(3)}};
    }
  }

  static Floats splat(float value) {
    return each([&](std::size_t) { return Batch(value); });
  }
  static Floats load(const float* in) {
    return each([&](std::size_t i) { return Batch::load_unaligned(in + i * width); });
  }
  static void store(float* out, Floats x) {
    unrolled<batches, 1>(
        [&](std::size_t i, std::size_t) { x[i].store_unaligned(out + i * width); });
  }
  static Floats fma(Floats a, Floats b, Floats c) {
    return each([&](std::size_t i) { return Register::fma(a[i], b[i], c[i]); });
  }
  static Floats abs(Floats x) {
    return each([&](std::size_t i) { return xsimd::abs(x[i]); });
  }
  static Floats max(Floats a, Floats b) {
    return each([&](std::size_t i) { return Register::max(a[i], b[i]); });
  }
  static Floats min(Floats a, Floats b) {
    return each([&](std::size_t i) { return Register::min(a[i], b[i]); });
  }

  static float sum(Floats x) {
    return fold(x, [](Batch a, Batch b) { return a + b; });
  }
  static float largest(Floats x) {
    return fold(x, [](Batch a, Batch b) { return Register::max(a, b); });
  }

  static Floats zero_where_below(Floats x, Floats tested, float limit) {
    return each(
        [&](std::size_t i) { return xsimd::select(tested[i] < Batch(limit), Batch(0.0F), x[i]); });
  }
  static Floats keep_first(Floats x, std::size_t count) {
    static constexpr std::uint32_t masks[2 * lanes] = {~0U, ~0U, ~0U, ~0U, ~0U, ~0U, ~0U, ~0U,
                                                       ~0U, ~0U, ~0U, ~0U, ~0U, ~0U, ~0U, ~0U};
    const std::uint32_t* mask = masks + (lanes - lesser(count, lanes));
    return each([&](std::size_t i) {
      return x[i] & std::bit_cast<Batch>(Bits::load_unaligned(mask + i * width));
    });
  }
  /// Compilers make a shift of the product. On Arm, xsimd's own shift is too long to be inlined.
  static Floats times_power_of_two(Floats x, Floats shifted) {
    return each([&](std::size_t i) {
      return std::bit_cast<Batch>(std::bit_cast<Bits>(x[i]) +
                                  std::bit_cast<Bits>(shifted[i]) * (1U << 23));
    });
  }
  static Floats hadamard(Floats x) {
    return butterflies<8>(butterflies<4>(butterflies<2>(butterflies<1>(x))));
  }

 private:
  using Bits = xsimd::batch<std::uint32_t, typename Batch::arch_type>;

  /// Combines the upper half of the lanes with the lower, until one is left.
  template <std::size_t Half = lanes / 2, class Combine>
  DRYWOOD_ALWAYS_INLINE static float fold(Floats x, Combine combine) {
    if constexpr (Half >= width) {
      unrolled<Half / width, 1>(
          [&](std::size_t i, std::size_t) { x.at[i] = combine(x[i], x[i + Half / width]); });
    } else {
      x.at[0] = combine(x[0], Register::template partners<Half>(x[0]));
    }
    if constexpr (Half > 1) {
      return fold<Half / 2>(x, combine);
    } else {
      return x[0].get(0);
    }
  }

  template <std::size_t Distance>
  DRYWOOD_ALWAYS_INLINE static Floats butterflies(Floats x) {
    if constexpr (Distance >= width) {
      constexpr std::size_t step = Distance / width;
      return each(
          [&](std::size_t i) { return (i & step) == 0 ? x[i] + x[i ^ step] : x[i ^ step] - x[i]; });
    } else {
      // Multiplying by 1 or -1 is exact, so each of these rounds as the sum or difference does.
      static constexpr auto signs = [] {
        struct {
          float at[width];
        } all{};
        for (std::size_t i = 0; i < width; ++i) all.at[i] = (i & Distance) == 0 ? 1.0F : -1.0F;
        return all;
      }();
      return each([&](std::size_t i) {
        return Register::fma(x[i], Batch::load_unaligned(signs.at),
                             Register::template partners<Distance>(x[i]));
      });
    }
  }
};

}  // namespace
}  // namespace drywood::kernels
