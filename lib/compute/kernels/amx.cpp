// The product of many rows for x86 CPUs with AMX. One instruction multiplies 16 rows of 64
// activations by a strip of two blocks of weights. AMX calls its registers tiles; here a tile is
// still 16 outputs.
#include "kernels/avx512.hpp"

#include "base/amx_tiles.hpp"
#include "kernels/matrix_unit.hpp"

namespace drywood::kernels {
namespace {

/// Registers 0 to 3 hold the sums of two blocks of 16 rows with two strips. Registers 4 and 5 hold
/// those rows, and 6 and 7 the strips.
///
/// With folded scales a strip is a tile. Otherwise a weight times its scale has 16 bits, and a tile
/// is two strips: one of signed low bytes, and one of high bytes that count 256 times.
class Amx {
 public:
  using Isa = Avx512Vnni;
  static constexpr std::size_t least_rows = 9;
  static constexpr std::size_t block_rows = 2 * lanes;
  static constexpr std::size_t tiles(bool folded) { return folded ? unit_tiles : unit_tiles / 2; }

  template <bool Folded, class Stored>
  DRYWOOD_ALWAYS_INLINE void unpack(const Stored& stored, std::size_t tile, std::size_t group) {
    const std::size_t strip = Folded ? tile : 2 * tile;
    const Isa::Scales scales = stored.template scales<false>(0, 0);
    unrolled<1, quads_per_group>(
        [&](std::size_t, std::size_t k) { strips_[strip][group][k] = stored.read(0, k); });
    if constexpr (Folded) {
      fold(strips_[strip][group], scales);
    } else {
      split(strips_[strip][group], strips_[strip + 1][group], scales,
            Stored::reach > codec::codebook_bias ? -128 : codec::codebook_bias);
    }
  }

  template <bool Folded>
  DRYWOOD_NOINLINE void multiply(const Chunk& chunk, NextPanel next, Isa::Floats* totals) {
    expose(strips_);  // GCC 12's intrinsics do not tell it what memory they read.
    Sums waiting{};
    for (std::size_t row = 0; row < chunk.rows; row += block_rows) {
      const std::size_t rows = lesser(block_rows, chunk.rows - row);
      const ActivationGroup* in = chunk.in + row * chunk.stride;
      gather(chunk, in, rows);
      next.step();
      for (std::size_t tile = 0; tile < chunk.tiles; tile += Folded ? 2 : 1) {
        for (std::size_t first = 0; first < chunk.groups; first += chunk.span) {
          multiply_span(Folded ? tile : 2 * tile, first, lesser(chunk.groups, first + chunk.span),
                        rows > lanes);
          // The vector pipes scale the previous sums while the unit is busy with these.
          add<Folded>(waiting, chunk.stride);
          store_sums(rows > lanes);
          waiting = {in + first, rows, totals + row * unit_tiles + tile};
        }
      }
    }
    add<Folded>(waiting, chunk.stride);
  }

 private:
  using Block = __m512i[quads_per_group];

  /// What `sums_` holds.
  struct Sums {
    const ActivationGroup* in;
    std::size_t rows;
    Isa::Floats* totals;
  };

  // All widths share these two.

  DRYWOOD_NOINLINE static void fold(Block& block, Isa::Scales scales) {
    for (__m512i& quads : block) {
      quads = _mm512_xor_si512(Isa::fold_scales(quads, scales), _mm512_set1_epi8(-128));
    }
  }

  DRYWOOD_NOINLINE static void split(Block& low, Block& high, Isa::Scales scales, char bias) {
    constexpr __mmask64 odd_bytes = 0xAAAAAAAAAAAAAAAAU;
    const __m512i factors = _mm512_mask_blend_epi16(0xAAAAAAAAU, __m512i(scales),
                                                    _mm512_slli_epi32(__m512i(scales), 16));
    // A negative low byte borrows from the high byte, and adding 128 pays that back.
    const __m512i borrow = _mm512_set1_epi16(128);
    DRYWOOD_UNROLL(2)
    for (std::size_t k = 0; k < quads_per_group; ++k) {
      const __m512i weights = _mm512_sub_epi8(low[k], _mm512_set1_epi8(bias));
      const __m512i even =
          _mm512_mullo_epi16(_mm512_srai_epi16(_mm512_slli_epi16(weights, 8), 8), factors);
      const __m512i odd = _mm512_mullo_epi16(_mm512_srai_epi16(weights, 8), factors);
      low[k] = _mm512_mask_blend_epi8(odd_bytes, even, _mm512_slli_epi16(odd, 8));
      high[k] =
          _mm512_mask_blend_epi8(odd_bytes, _mm512_srli_epi16(_mm512_add_epi16(even, borrow), 8),
                                 _mm512_add_epi16(odd, borrow));
    }
  }

  /// Puts each row's values side by side, and pads an odd number of groups with zeros.
  void gather(const Chunk& chunk, const ActivationGroup* in, std::size_t rows) {
    const std::size_t groups = chunk.groups;
    const std::size_t stride = chunk.stride;
    for (std::size_t r = 0; r < rows; ++r, in += stride) {
      if (groups == chunk_groups) {
        unrolled<chunk_groups, 1>(
            [&](std::size_t g, std::size_t) { values_[r][g] = Isa::load_256(in[g].values); });
        continue;
      }
      DRYWOOD_UNROLL(1)
      for (std::size_t g = 0; g < groups; ++g) values_[r][g] = Isa::load_256(in[g].values);
      values_[r][groups] = _mm256_setzero_si256();
    }
    expose(values_);
  }

  /// Rows and strips that are not filled give sums that no result takes.
  DRYWOOD_ALWAYS_INLINE void multiply_span(std::size_t strip, std::size_t first, std::size_t end,
                                           bool both_blocks) const {
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
    DRYWOOD_UNROLL(1)
    for (std::size_t g = first; g < end; g += 2) {
      _tile_loadd(4, &values_[0][g], sizeof values_[0]);
      _tile_loadd(6, strips_[strip][g], quad_bytes);
      _tile_dpbssd(0, 4, 6);
      _tile_loadd(7, strips_[strip + 1][g], quad_bytes);
      _tile_dpbssd(1, 4, 7);
      if (!both_blocks) continue;
      _tile_loadd(5, &values_[lanes][g], sizeof values_[0]);
      _tile_dpbssd(2, 5, 6);
      _tile_dpbssd(3, 5, 7);
    }
  }

  DRYWOOD_ALWAYS_INLINE void store_sums(bool both_blocks) {
    _tile_stored(0, &sums_[0][0], sizeof sums_[0]);
    _tile_stored(1, &sums_[0][1], sizeof sums_[0]);
    if (!both_blocks) return;
    _tile_stored(2, &sums_[lanes][0], sizeof sums_[0]);
    _tile_stored(3, &sums_[lanes][1], sizeof sums_[0]);
  }

  template <bool Folded>
  DRYWOOD_ALWAYS_INLINE void add(Sums sums, std::size_t stride) const {
    DRYWOOD_UNROLL(1)
    for (std::size_t r = 0; r < sums.rows; ++r) {
      const Isa::Floats scale = Isa::splat(sums.in[r * stride].scale);
      const auto add_to = [&](Isa::Floats& total, __m512i ints) {
        total = Isa::fma(Isa::to_floats(Isa::Ints(ints)), scale, total);
      };
      Isa::Floats* totals = sums.totals + r * unit_tiles;
      if constexpr (Folded) {
        add_to(totals[0], sums_[r][0]);
        add_to(totals[1], sums_[r][1]);
      } else {
        add_to(totals[0], _mm512_add_epi32(sums_[r][0], _mm512_slli_epi32(sums_[r][1], 8)));
      }
    }
  }

  alignas(64) Block strips_[unit_tiles][chunk_groups];
  alignas(64) __m256i values_[block_rows][chunk_groups];
  alignas(64) __m512i sums_[block_rows][2];
  FullAmxTiles registers_;
};

}  // namespace

void amx_matmul(const MatmulTask& task, const MatmulTask* other) {
  UnitProduct<Amx>::matmul(avx512_vnni_kernels, task, other);
}

}  // namespace drywood::kernels
