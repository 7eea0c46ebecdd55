// The inner loop of a matrix product on 64-bit Arm, in place of `multiply_rows`. There a store
// takes a vector pipe, and a whole group of activations is best read at once.
//
// `Isa::multiply_group<Rows, Start>(blocks, tile, half, in, stride, runs)` sets each row's run to
// `Start` plus the products of the tile's block with that row's group. If the blocks have scales
// for half groups, it takes only that half.
#pragma once

#include <bit>

#include "kernels/neon.hpp"

namespace drywood::kernels {
namespace {

/// The bits of `codec::rounding_shift`. A run that starts from them and stays within ±2^22, as the
/// 32 products of a group do, reads as that float plus the run.
constexpr std::int32_t shift_bits = std::bit_cast<std::int32_t>(codec::rounding_shift);

/// A block's group scales. A panel computes all three once; otherwise only what is read.
struct NeonScales {
  Four<int32x4_t> ints;
  FloatLanes<NeonRegister>::Floats floats;
  FloatLanes<NeonRegister>::Floats offsets;  ///< `floats` times minus the shift, which is exact.
};

template <class Isa>
struct NeonRows : Neon<Isa> {
  using Base = Neon<Isa>;
  using Floats = typename Base::Floats;
  using Ints = typename Base::Ints;
  using Scales = NeonScales;

  static constexpr bool own_rows = true;

  static Scales load_scales(const std::int8_t* in) {
    const Ints ints = Base::widen(in);
    const Floats floats = Base::to_floats(ints);
    return {ints, floats, floats * Base::splat(-codec::rounding_shift)};
  }

  template <std::size_t Rows, bool ShortSpans, class Blocks>
  DRYWOOD_NOINLINE DRYWOOD_FLATTEN static void multiply_rows(Blocks& next, const Inputs& inputs,
                                                             std::size_t row, Floats* totals) {
    next.begin_pass(row, Rows);
    Blocks blocks = next;
    const ActivationGroup* in = inputs.first + row * inputs.stride;
    if constexpr (ShortSpans) {
      add_groups<Rows>(blocks, inputs, in, totals + row * Blocks::tiles);
    } else {
      add_spans<Rows>(blocks, inputs, in, totals + row * Blocks::tiles);
    }
    next.end_pass(blocks);
  }

 private:
  /// For spans of one group. The totals stay in registers, and one fused multiply-add replaces an
  /// integer multiplication and a conversion, with the same single rounding.
  template <std::size_t Rows, class Blocks>
  static void add_groups(Blocks& blocks, const Inputs& inputs, const ActivationGroup* in,
                         Floats* totals) {
    constexpr std::size_t tiles = Blocks::tiles;
    Floats held[Rows][tiles];
    unrolled<Rows, tiles>([&](std::size_t r, std::size_t t) {
      held[r][t] = Base::each([&](std::size_t i) { return totals[r * tiles + t].at[i]; });
    });
    const std::size_t stride = inputs.stride;
    for (std::size_t left = inputs.groups; left > 0;
         --left, ++in, blocks.template advance<true>()) {
      unrolled<1, tiles>([&](std::size_t, std::size_t t) {
        Ints runs[Rows];
        Isa::template multiply_group<Rows, shift_bits>(blocks, t, 0, in, stride, runs);
        const Scales& scales = blocks.template scales<true>(t, 0);
        unrolled<quarters, Rows>([&](std::size_t i, std::size_t r) {
          const float32x4_t sum = vfmaq_f32(
              scales.offsets.at[i], vreinterpretq_f32_s32(runs[r].at[i]), scales.floats.at[i]);
          held[r][t].at[i] = vfmaq_n_f32(held[r][t].at[i], sum, in[r * stride].scale);
        });
      });
    }
    unrolled<Rows * tiles, quarters>(
        [&](std::size_t n, std::size_t i) { totals[n].at[i] = held[n / tiles][n % tiles].at[i]; });
  }

  template <std::size_t Rows, class Blocks>
  static void add_spans(Blocks& blocks, const Inputs& inputs, const ActivationGroup* in,
                        Floats* totals) {
    constexpr std::size_t tiles = Blocks::tiles;
    const std::size_t stride = inputs.stride;
    Floats products[Rows * tiles];
    const SpanTotals<Isa, false, Rows, tiles> spans(inputs, totals, products);
    for (std::size_t left = inputs.groups; left > 0;) {
      Ints sums[Rows][tiles];
      unrolled<Rows, tiles>([&](std::size_t r, std::size_t t) { sums[r][t] = Ints{}; });
      std::size_t count = lesser(left, inputs.span);
      left -= count;
      do {
        unrolled<tiles, Blocks::halves ? 2 : 1>([&](std::size_t t, std::size_t half) {
          Ints runs[Rows];
          Isa::template multiply_group<Rows, 0>(blocks, t, half, in, stride, runs);
          const Scales& scales = blocks.template scales<false>(t, half);
          unrolled<quarters, Rows>([&](std::size_t i, std::size_t r) {
            sums[r][t].at[i] = vmlaq_s32(sums[r][t].at[i], runs[r].at[i], scales.ints.at[i]);
          });
        });
        ++in;
        blocks.template advance<false>();
      } while (--count > 0);
      spans.add(sums, in, stride, left);
    }
  }
};

}  // namespace
}  // namespace drywood::kernels
