// The product of many rows for Arm CPUs with the matrix multiply of Armv8.6, such as Graviton 3 and
// Apple's M2. One instruction multiplies 8 columns of two rows by those of two outputs, and gives
// the first row's two sums and then the second's.
#include "kernels/matrix_unit.hpp"
#include "kernels/neon_dot.hpp"

namespace drywood::kernels {
namespace {

class I8mm {
 public:
  using Isa = NeonDot;
  static constexpr std::size_t least_rows = 4;
  static constexpr std::size_t block_rows = 8;
  static constexpr std::size_t tiles(bool /*folded*/) { return unit_tiles; }

  template <bool Folded, class Stored>
  DRYWOOD_ALWAYS_INLINE void unpack(const Stored& stored, std::size_t tile, std::size_t group) {
    const Isa::Ints scales = stored.template scales<false>(0, 0).ints;
    const auto place = [&](std::size_t quarter) -> HalfBlock& {
      return panel_[2 * tile + quarter / 2][group];
    };
    const auto read = [&](std::size_t k) {
      const Isa::Quads quads = stored.read(0, k);
      return four([&](std::size_t i) {
        // This spreads the low byte of each lane's scale over the lane.
        const int8x16_t pair =
            vtrn1q_s8(vreinterpretq_s8_s32(scales.at[i]), vreinterpretq_s8_s32(scales.at[i]));
        const int16x8_t factors =
            vtrn1q_s16(vreinterpretq_s16_s8(pair), vreinterpretq_s16_s8(pair));
        return vreinterpretq_s32_s8(Folded ? vmulq_s8(quads.at[i], vreinterpretq_s8_s16(factors))
                                           : quads.at[i]);
      });
    };
    unrolled<steps, 1>([&](std::size_t step, std::size_t) {
      const Isa::Ints first = read(2 * step);
      const Isa::Ints second = read(2 * step + 1);
      unrolled<quarters, 1>([&](std::size_t i, std::size_t) {
        int8x16_t* out = place(i).weights[step] + i % 2 * 2;
        out[0] = vreinterpretq_s8_s32(vzip1q_s32(first.at[i], second.at[i]));
        out[1] = vreinterpretq_s8_s32(vzip2q_s32(first.at[i], second.at[i]));
      });
    });
    if constexpr (!Folded) {
      unrolled<quarters, 2>([&](std::size_t i, std::size_t half) {
        place(i).scales[i % 2 * 2 + half] = join(scales.at[i], scales.at[i], half);
      });
    }
  }

  /// Scales that are not folded need a second set of sums, so fewer rows fit the registers.
  template <bool Folded, std::size_t Pairs = Folded ? block_rows / 2 : block_rows / 4>
  void multiply(const Chunk& chunk, NextPanel next, Isa::Floats* totals,
                std::size_t row = 0) const {
    for (; row + 2 * Pairs <= chunk.rows + 1; row += 2 * Pairs) {
      if (row % block_rows == 0) next.step();
      multiply_pairs<Folded, Pairs>(chunk, row, totals + row * unit_tiles);
    }
    if constexpr (Pairs > 1) multiply<Folded, Pairs - 1>(chunk, next, totals, row);
  }

 private:
  static constexpr std::size_t steps = group_size / 8;

  /// One group of 8 outputs, in pairs.
  struct HalfBlock {
    int8x16_t weights[steps][4];
    int32x4_t scales[4];  ///< Laid out like sums. They are not set if they are folded.
  };

  /// The low halves of two registers, or their high halves.
  static int32x4_t join(int32x4_t a, int32x4_t b, std::size_t half) {
    const int64x2_t x = vreinterpretq_s64_s32(a);
    const int64x2_t y = vreinterpretq_s64_s32(b);
    return vreinterpretq_s32_s64(half == 0 ? vzip1q_s64(x, y) : vzip2q_s64(x, y));
  }

  /// An odd last row is paired with itself.
  template <bool Folded, std::size_t Pairs>
  DRYWOOD_NOINLINE DRYWOOD_FLATTEN void multiply_pairs(const Chunk chunk, std::size_t row,
                                                       Isa::Floats* totals) const {
    int8x16_t values[chunk_groups][steps][Pairs];
    float scales[chunk_groups][Pairs][2];
    for (std::size_t p = 0; p < Pairs; ++p) {
      const ActivationGroup* first = chunk.in + (row + 2 * p) * chunk.stride;
      const ActivationGroup* second = row + 2 * p + 1 < chunk.rows ? first + chunk.stride : first;
      DRYWOOD_UNROLL(1)
      for (std::size_t g = 0; g < chunk.groups; ++g) {
        unrolled<2, 2>([&](std::size_t part, std::size_t half) {
          const auto load = [&](const ActivationGroup* in) {
            return vreinterpretq_s32_s8(vld1q_s8(in[g].values + part * lanes));
          };
          values[g][2 * part + half][p] =
              vreinterpretq_s8_s32(join(load(first), load(second), half));
        });
        scales[g][p][0] = first[g].scale;
        scales[g][p][1] = second[g].scale;
      }
    }
    for (std::size_t part = 0; part < 2 * chunk.tiles; ++part) {
      for (std::size_t first = 0; first < chunk.groups; first += chunk.span) {
        int32x4_t sums[Pairs][4];
        unrolled<Pairs, 4>([&](std::size_t p, std::size_t j) { sums[p][j] = vdupq_n_s32(0); });
        const std::size_t end = lesser(chunk.groups, first + chunk.span);
        std::size_t g = first;
        do {
          add_group<Folded>(panel_[part][g], values[g], sums);
        } while (++g < end);
        unrolled<2 * Pairs, 2>([&](std::size_t r, std::size_t i) {
          const int32x4_t ints = join(sums[r / 2][2 * i], sums[r / 2][2 * i + 1], r % 2);
          auto& total = totals[r * unit_tiles + part / 2].at[part % 2 * 2 + i];
          total = vfmaq_n_f32(total, vcvtq_f32_s32(ints), scales[first][r / 2][r % 2]);
        });
      }
    }
  }

  template <bool Folded, std::size_t Pairs>
  static void add_group(const HalfBlock& block, const int8x16_t (&values)[steps][Pairs],
                        int32x4_t (&sums)[Pairs][4]) {
    int32x4_t runs[Pairs][4];
    unrolled<Pairs, 4>(
        [&](std::size_t p, std::size_t j) { runs[p][j] = Folded ? sums[p][j] : vdupq_n_s32(0); });
    unrolled<steps, 1>([&](std::size_t step, std::size_t) {
      unrolled<Pairs, 4>([&](std::size_t p, std::size_t j) {
        int32x4_t run = vmmlaq_s32(runs[p][j], values[step][p], block.weights[step][j]);
        pin(run);
        runs[p][j] = run;
      });
    });
    unrolled<Pairs, 4>([&](std::size_t p, std::size_t j) {
      sums[p][j] = Folded ? runs[p][j] : vmlaq_s32(sums[p][j], runs[p][j], block.scales[j]);
    });
  }

  HalfBlock panel_[2 * unit_tiles][chunk_groups];
};

}  // namespace

void neon_i8mm_matmul(const MatmulTask& task, const MatmulTask* other) {
  UnitProduct<I8mm>::matmul(neon_dot_kernels, task, other);
}

}  // namespace drywood::kernels
