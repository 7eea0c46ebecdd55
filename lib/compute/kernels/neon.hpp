// What the sets for 64-bit Arm share. Sixteen lanes are four registers.
#pragma once

#include <arm_neon.h>

#include "kernels/float_lanes.hpp"
#include "kernels/kernel_set.hpp"

namespace drywood::kernels {
namespace {

constexpr std::size_t quarters = 4;

template <class Register>
struct Four {
  Register at[quarters];
};

/// The registers `quarter(0)` to `quarter(3)`.
template <class Quarter>
DRYWOOD_ALWAYS_INLINE DRYWOOD_FLATTEN inline auto four(const Quarter& quarter) {
  return Four<decltype(quarter(0))>{{quarter(0), quarter(1), quarter(2), quarter(3)}};
}

/// `Self` adds `dot(sums, a, b)`, the four products of signed bytes in each lane, and what
/// neon_rows.hpp asks for. Arm multiplies signed by signed, so no weight is biased and
/// `ActivationGroup::starts` is not used.
template <class Self>
struct Neon : FloatLanes<NeonRegister> {
  static constexpr std::size_t queries = 4;
  static constexpr std::size_t tiles = 1;
  static constexpr std::size_t paired_blocks_ahead = 4;
  static constexpr bool wide_runs = true;

  static float32x4_t largest_quarter(Floats x) {
    return vmaxnmq_f32(vmaxnmq_f32(x.at[0], x.at[2]), vmaxnmq_f32(x.at[1], x.at[3]));
  }
  static Floats largest_of_each(const Floats (&x)[8]) {
    const auto of_two = [&](std::size_t i) {
      return vpmaxnmq_f32(largest_quarter(x[i]), largest_quarter(x[i + 1]));
    };
    const float32x4_t low = vpmaxnmq_f32(of_two(0), of_two(2));
    const float32x4_t high = vpmaxnmq_f32(of_two(4), of_two(6));
    return {{low, high, low, high}};
  }

  static void store_rounded(std::int8_t* out, Floats x) {
    const auto words = [&](std::size_t i) {
      return vreinterpretq_s8_s16(vuzp1q_s16(vreinterpretq_s16_s32(vcvtnq_s32_f32(x.at[i])),
                                             vreinterpretq_s16_s32(vcvtnq_s32_f32(x.at[i + 1]))));
    };
    vst1q_s8(out, vuzp1q_s8(words(0), words(2)));
  }
  static void store_group(ActivationGroup& group, Floats low, Floats high) {
    store_rounded(group.values, low);
    store_rounded(group.values + lanes, high);
    group.sums[0] = vaddlvq_s8(vld1q_s8(group.values));
    group.sums[1] = vaddlvq_s8(vld1q_s8(group.values + lanes));
  }
  static Floats load_halves(const std::uint16_t* in) {
    return each(
        [&](std::size_t i) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(in + 4 * i))); });
  }
  static void store_halves(std::uint16_t* out, Floats x) {
    unrolled<1, quarters>([&](std::size_t, std::size_t i) {
      vst1_u16(out + 4 * i, vreinterpret_u16_f16(vcvt_f16_f32(x.at[i])));
    });
  }

  using Ints = Four<int32x4_t>;
  using Run = Ints;
  using Quads = Four<int8x16_t>;
  using Table = int8x16_t;

  static Floats to_floats(Ints x) {
    return each([&](std::size_t i) { return vcvtq_f32_s32(x.at[i]); });
  }
  static Ints widen(const std::int8_t* in) {
    const int8x16_t bytes = vld1q_s8(in);
    const int16x8_t low = vmovl_s8(vget_low_s8(bytes));
    const int16x8_t high = vmovl_high_s8(bytes);
    return {{vmovl_s16(vget_low_s16(low)), vmovl_high_s16(low), vmovl_s16(vget_low_s16(high)),
             vmovl_high_s16(high)}};
  }

  static void look_up_scales(const std::int8_t* in, const std::int8_t* levels, std::int8_t* out) {
    const uint8x8_t bytes = vreinterpret_u8_s8(vld1_s8(in));
    vst1q_s8(out, vqtbl1q_s8(vld1q_s8(levels),
                             vcombine_u8(vand_u8(bytes, vdup_n_u8(15)), vshr_n_u8(bytes, 4))));
  }
  /// Lanes 0 to 7 and 8 to 15 for the first half of a group, and then for the second.
  using Offsets = Four<int16x8_t>;
  static Offsets load_offsets(const std::int8_t* first, const std::int8_t* second) {
    return four(
        [&](std::size_t i) { return vmovl_s8(vld1_s8((i < 2 ? first : second) + i % 2 * 8)); });
  }
  static Ints add_offsets(Ints sums, Offsets offsets, const std::int16_t* halves) {
    return four([&](std::size_t i) {
      const auto add = [&](int32x4_t sum, std::size_t half) {
        const int16x8_t eight = offsets.at[2 * half + i / 2];
        return vmlal_n_s16(sum, i % 2 == 0 ? vget_low_s16(eight) : vget_high_s16(eight),
                           halves[half]);
      };
      return add(add(sums.at[i], 0), 1);
    });
  }

  static uint8x16_t load_bytes(const std::byte* in, std::size_t index) {
    return vld1q_u8(reinterpret_cast<const std::uint8_t*>(in) + 16 * index);
  }
  static Quads load_quads(const std::byte* in) {
    return four([&](std::size_t i) { return vreinterpretq_s8_u8(load_bytes(in, i)); });
  }
  static Quads load_octets(const std::byte* in) { return load_quads(in); }

  static Table load_table(const std::int8_t* levels) { return vld1q_s8(levels); }
  static Quads look_up(const std::byte* in, Table table) {
    return four([&](std::size_t i) {
      const uint8x16_t codes = load_bytes(in, i % 2);
      return vqtbl1q_s8(table, i < 2 ? vandq_u8(codes, vdupq_n_u8(15)) : vshrq_n_u8(codes, 4));
    });
  }
  static uint8x16x2_t gather_top_bits(const std::byte* in) {
    const auto half = [&](std::size_t i) {
      const auto bit = [&](std::size_t n) {
        return vandq_u8(load_bytes(in, 2 * n + i), vdupq_n_u8(0x88));
      };
      return vsraq_n_u8(vsraq_n_u8(vshrq_n_u8(bit(0), 3), bit(1), 2), bit(2), 1);
    };
    return {{half(0), half(1)}};
  }
  static Quads unpack_quintets(const std::byte* in, const std::byte* fifths, std::size_t k) {
    return four([&](std::size_t i) {
      // A value is negative where its fifth bit is clear, and the nibble is its low half.
      const uint8x16_t signs =
          vtstq_u8(vmvnq_u8(load_bytes(fifths, i)), vdupq_n_u8(static_cast<std::uint8_t>(1U << k)));
      const uint8x16_t codes = load_bytes(in, i % 2);
      return vreinterpretq_s8_u8(i < 2 ? vbslq_u8(vdupq_n_u8(15), codes, signs)
                                       : vsriq_n_u8(signs, codes, 4));
    });
  }
  static Quads unpack_sextets(const std::byte* in, bool second) {
    const auto tops = [&](std::size_t i) {
      const uint8x16_t two = vsriq_n_u8(load_bytes(in, 2 + i), load_bytes(in, i), 2);
      return vshrq_n_u8(vsriq_n_u8(load_bytes(in, 4 + i), two, 2), 2);
    };
    return four([&](std::size_t i) {
      const uint8x16_t codes = second && i >= 2
                                   ? tops(i - 2)
                                   : vandq_u8(load_bytes(in, second ? 4 + i : i), vdupq_n_u8(63));
      return vreinterpretq_s8_u8(vsubq_u8(codes, vdupq_n_u8(codec::codebook_bias)));
    });
  }

  static int8x16_t splat_quad(const std::int8_t* in) {
    std::int32_t bits = 0;
    std::memcpy(&bits, in, sizeof bits);
    return vreinterpretq_s8_s32(vdupq_n_s32(bits));
  }
  static Run begin_run(const std::int16_t* /*starts*/) { return {}; }
  static Run add_to_run(Run run, Quads weights, const std::int8_t* values) {
    const int8x16_t x = splat_quad(values);
    return four([&](std::size_t i) { return Self::dot(run.at[i], weights.at[i], x); });
  }
  static Ints dot_unsigned(Ints sums, Quads weights, const std::int8_t* values) {
    return add_to_run(sums, weights, values);
  }
};

}  // namespace
}  // namespace drywood::kernels
