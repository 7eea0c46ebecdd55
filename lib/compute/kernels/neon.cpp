// The kernels for Armv8.0, such as the Cortex-A72 of a Raspberry Pi 4. It has one vector
// multiplier, which makes 8 products of bytes a cycle, and a second pipe for everything else.
#include "kernels/neon_rows.hpp"

namespace drywood::kernels {
namespace {

struct NeonPlain : NeonRows<NeonPlain> {
  static constexpr std::size_t direct_rows = 2;
  static constexpr std::size_t panel_rows = 2;

  /// Two products fit 16 bits, as one factor of each is within ±127.
  static int32x4_t dot(int32x4_t sums, int8x16_t a, int8x16_t b) {
    return vpadalq_s16(sums,
                       vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)));
  }

  template <std::size_t Rows, std::int32_t Start, class Blocks>
  static void multiply_group(const Blocks& blocks, std::size_t tile, std::size_t half,
                             const ActivationGroup* in, std::size_t stride, Ints (&runs)[Rows]) {
    // A register holds two lanes, each as two sums.
    int32x4_t halves[Rows][2 * quarters];
    const auto values = [&](std::size_t r, std::size_t k) {
      return splat_quad(in[r * stride].values + k * quad);
    };
    // Sums stay in 16 bits for 8 products within 32 x 127, or for 2 within 128 x 127.
    if constexpr (Blocks::reach <= 32) {
      int16x8_t sums[Rows][2 * quarters];
      constexpr std::size_t quads = Blocks::halves ? quads_per_group / 2 : quads_per_group;
      unrolled<1, quads>([&](std::size_t, std::size_t step) {
        const std::size_t k = half * quads + step;
        const Quads weights = blocks.read(tile, k);
        unrolled<quarters, Rows>([&](std::size_t i, std::size_t r) {
          add_products(sums[r][2 * i], sums[r][2 * i + 1], weights.at[i], values(r, k), step == 0);
        });
      });
      unrolled<Rows, 2 * quarters>(
          [&](std::size_t r, std::size_t i) { halves[r][i] = vpaddlq_s16(sums[r][i]); });
    } else {
      unrolled<quads_per_group / 2, quarters>([&](std::size_t pair, std::size_t i) {
        const std::size_t k = 2 * pair;
        unrolled<Rows, 1>([&](std::size_t r, std::size_t) {
          int16x8_t low;
          int16x8_t high;
          add_products(low, high, blocks.read(tile, k).at[i], values(r, k), true);
          add_products(low, high, blocks.read(tile, k + 1).at[i], values(r, k + 1), false);
          widen_into(halves[r][2 * i], low, k == 0);
          widen_into(halves[r][2 * i + 1], high, k == 0);
        });
      });
    }
    unrolled<Rows, quarters>([&](std::size_t r, std::size_t i) {
      runs[r].at[i] =
          vaddq_s32(vpaddq_s32(halves[r][2 * i], halves[r][2 * i + 1]), vdupq_n_s32(Start));
    });
  }

 private:
  // With `first`, there is no earlier sum to add to.

  static void add_products(int16x8_t& low, int16x8_t& high, int8x16_t a, int8x16_t b, bool first) {
    low = first ? vmull_s8(vget_low_s8(a), vget_low_s8(b))
                : vmlal_s8(low, vget_low_s8(a), vget_low_s8(b));
    high = first ? vmull_high_s8(a, b) : vmlal_high_s8(high, a, b);
    pin(low, high);
  }

  static void widen_into(int32x4_t& sums, int16x8_t products, bool first) {
    sums = first ? vpaddlq_s16(products) : vpadalq_s16(sums, products);
    pin(sums);
  }
};

}  // namespace

constinit const KernelSet neon_kernels = make_kernel_set<NeonPlain>("neon");

}  // namespace drywood::kernels
