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
    Batch at[batches];

    Floats operator+(Floats b) const {
      return each([&](std::size_t i) { return at[i] + b.at[i]; });
    }
    Floats operator-(Floats b) const {
      return each([&](std::size_t i) { return at[i] - b.at[i]; });
    }
    Floats operator*(Floats b) const {
      return each([&](std::size_t i) { return at[i] * b.at[i]; });
    }
    Floats operator/(Floats b) const {
      return each([&](std::size_t i) { return at[i] / b.at[i]; });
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
        [&](std::size_t i, std::size_t) { x.at[i].store_unaligned(out + i * width); });
  }
  static Floats fma(Floats a, Floats b, Floats c) {
    return each([&](std::size_t i) { return Register::fma(a.at[i], b.at[i], c.at[i]); });
  }
  static Floats abs(Floats x) {
    return each([&](std::size_t i) { return xsimd::abs(x.at[i]); });
  }
  static Floats max(Floats a, Floats b) {
    return each([&](std::size_t i) { return Register::max(a.at[i], b.at[i]); });
  }
  static Floats min(Floats a, Floats b) {
    return each([&](std::size_t i) { return Register::min(a.at[i], b.at[i]); });
  }

  static float sum(Floats x) {
    return fold(x, [](Batch a, Batch b) { return a + b; });
  }
  static float largest(Floats x) {
    return fold(x, [](Batch a, Batch b) { return Register::max(a, b); });
  }

  static Floats zero_where_below(Floats x, Floats tested, float limit) {
    return each([&](std::size_t i) {
      return xsimd::select(tested.at[i] < Batch(limit), Batch(0.0F), x.at[i]);
    });
  }
  static Floats keep_first(Floats x, std::size_t count) {
    static constexpr std::int32_t masks[2 * lanes] = {-1, -1, -1, -1, -1, -1, -1, -1,
                                                      -1, -1, -1, -1, -1, -1, -1, -1};
    const std::int32_t* mask = masks + (lanes - lesser(count, lanes));
    return each([&](std::size_t i) {
      return x.at[i] & std::bit_cast<Batch>(Bits::load_unaligned(mask + i * width));
    });
  }
  static Floats times_power_of_two(Floats x, Floats shifted) {
    return each([&](std::size_t i) {
      return std::bit_cast<Batch>(std::bit_cast<Bits>(x.at[i]) +
                                  (std::bit_cast<Bits>(shifted.at[i]) << 23));
    });
  }
  static Floats hadamard(Floats x) {
    return butterflies<8>(butterflies<4>(butterflies<2>(butterflies<1>(x))));
  }

 private:
  using Bits = xsimd::batch<std::int32_t, typename Batch::arch_type>;

  /// Combines the upper half of the lanes with the lower, until one is left.
  template <std::size_t Half = lanes / 2, class Combine>
  DRYWOOD_ALWAYS_INLINE static float fold(Floats x, Combine combine) {
    if constexpr (Half >= width) {
      unrolled<Half / width, 1>(
          [&](std::size_t i, std::size_t) { x.at[i] = combine(x.at[i], x.at[i + Half / width]); });
    } else {
      x.at[0] = combine(x.at[0], Register::template partners<Half>(x.at[0]));
    }
    if constexpr (Half > 1) {
      return fold<Half / 2>(x, combine);
    } else {
      return x.at[0].get(0);
    }
  }

  template <std::size_t Distance>
  DRYWOOD_ALWAYS_INLINE static Floats butterflies(Floats x) {
    if constexpr (Distance >= width) {
      constexpr std::size_t step = Distance / width;
      return each([&](std::size_t i) {
        return (i & step) == 0 ? x.at[i] + x.at[i ^ step] : x.at[i ^ step] - x.at[i];
      });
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
        return Register::fma(x.at[i], Batch::load_unaligned(signs.at),
                             Register::template partners<Distance>(x.at[i]));
      });
    }
  }
};

}  // namespace
}  // namespace drywood::kernels
