// The trait for Arm CPUs with the dot product of Armv8.2, such as the Cortex-A76 of a
// Raspberry Pi 5, Apple's and Graviton.
#pragma once

#include "kernels/neon_rows.hpp"

namespace drywood::kernels {
namespace {

struct NeonDot : NeonRows<NeonDot> {
  static constexpr std::size_t direct_rows = 3;
  static constexpr std::size_t panel_rows = 3;

  static int32x4_t dot(int32x4_t sums, int8x16_t a, int8x16_t b) { return vdotq_s32(sums, a, b); }

  template <std::size_t Rows, std::int32_t Start, class Blocks>
  static void multiply_group(const Blocks& blocks, std::size_t tile, std::size_t half,
                             const ActivationGroup* in, std::size_t stride, Ints (&runs)[Rows]) {
    // Setting a register occupies one of the two pipes that multiply, whereas loading it does not.
    alignas(16) static constexpr std::int32_t start[] = {Start, Start, Start, Start};
    unrolled<Rows, quarters>(
        [&](std::size_t r, std::size_t i) { runs[r].at[i] = load_anew<int32x4_t>(start); });
    unrolled<1, Blocks::halves ? 1 : 2>([&](std::size_t, std::size_t step) {
      const std::size_t part = half + step;
      int8x16_t values[Rows];
      unrolled<Rows, 1>([&](std::size_t r, std::size_t) {
        values[r] = vld1q_s8(in[r * stride].values + part * lanes);
      });
      add_quad<0>(runs, blocks.read(tile, 4 * part), values);
      add_quad<1>(runs, blocks.read(tile, 4 * part + 1), values);
      add_quad<2>(runs, blocks.read(tile, 4 * part + 2), values);
      add_quad<3>(runs, blocks.read(tile, 4 * part + 3), values);
    });
  }

 private:
  template <int Quad, std::size_t Rows>
  static void add_quad(Ints (&runs)[Rows], Quads weights, const int8x16_t (&values)[Rows]) {
    unrolled<quarters, Rows>([&](std::size_t i, std::size_t r) {
      int32x4_t run = vdotq_laneq_s32(runs[r].at[i], weights.at[i], values[r], Quad);
      pin(run);
      runs[r].at[i] = run;
    });
  }
};

}  // namespace
}  // namespace drywood::kernels
