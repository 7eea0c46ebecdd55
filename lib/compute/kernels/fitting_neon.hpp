// The trait of calibration's kernels for 64-bit Arm, with the dot product if the file is compiled
// for it.
#pragma once

#include <arm_neon.h>

#include "kernels/fitting_set.hpp"

namespace drywood::kernels {
namespace {

struct NeonFitting {
  static constexpr std::size_t width = 4;
  static constexpr std::size_t tile_rows = 8;
  static constexpr int byte_bias = 0;
  using Floats = float __attribute__((vector_size(16)));
  using Ints = std::int32_t __attribute__((vector_size(16)));

  static Ints dot_words(Ints sums, Ints a, Ints b) {
    const auto x = int16x8_t(a);
    const auto y = int16x8_t(b);
    return sums +
           Ints(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
  }
  static Ints dot_bytes(Ints sums, Ints a, Ints b) {
    const auto x = int8x16_t(a);
    const auto y = int8x16_t(b);
#ifdef __ARM_FEATURE_DOTPROD
    return Ints(vdotq_s32(int32x4_t(sums), x, y));
#else
    const int16x8_t low = vmull_s8(vget_low_s8(x), vget_low_s8(y));
    return Ints(vpadalq_s16(int32x4_t(sums), vpaddq_s16(low, vmull_high_s8(x, y))));
#endif
  }
  static Ints bias_bytes(Ints x) { return x; }
};

}  // namespace
}  // namespace drywood::kernels
