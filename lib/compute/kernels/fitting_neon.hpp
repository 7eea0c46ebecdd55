// The trait of calibration's kernels for 64-bit Arm, with the dot product if the file is compiled
// for it.
#pragma once

#include "kernels/fitting_set.hpp"
#include "kernels/registers.hpp"

namespace drywood::kernels {
namespace {

struct NeonFitting : NeonRegister {
  static constexpr std::size_t tile_rows = 8;
  static constexpr int byte_bias = 0;
  using Floats = Batch;
  using Ints = xsimd::batch<std::int32_t, Batch::arch_type>;

  static Ints dot_words(Ints sums, Ints a, Ints b) {
    const int16x8_t x = vreinterpretq_s16_s32(a);
    const int16x8_t y = vreinterpretq_s16_s32(b);
    return sums +
           Ints(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
  }
  static Ints dot_bytes(Ints sums, Ints a, Ints b) {
    const int8x16_t x = vreinterpretq_s8_s32(a);
    const int8x16_t y = vreinterpretq_s8_s32(b);
#ifdef __ARM_FEATURE_DOTPROD
    return vdotq_s32(sums, x, y);
#else
    const int16x8_t low = vmull_s8(vget_low_s8(x), vget_low_s8(y));
    return vpadalq_s16(sums, vpaddq_s16(low, vmull_high_s8(x, y)));
#endif
  }
  static Ints bias_bytes(Ints x) { return x; }
};

}  // namespace
}  // namespace drywood::kernels
