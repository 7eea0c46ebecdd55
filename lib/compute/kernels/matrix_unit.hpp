// The product of many rows on a matrix unit, which multiplies small matrices of signed bytes in one
// instruction. A set that has one takes all its other kernels from a parent set. `Unit` supplies:
//
//   Isa          the parent's trait, which reads the stored codes
//   least_rows   the fewest rows that gain from the unit
//   block_rows   how many rows it multiplies at once
//   tiles        how many tiles its panel holds, with and without folded scales
//   unpack       puts one stored block into the panel
//   multiply     adds the products of the panel with a `Chunk` to the totals
//
// `Folded` says that each weight times its group's scale fits a byte, as with nibble scales.
#pragma once

#include "kernels/matmul.hpp"

namespace drywood::kernels {

constexpr std::size_t chunk_groups = 8;  ///< The most in a panel.
constexpr std::size_t unit_tiles = 4;    ///< The most in a panel, and the stride of the totals.

/// Whole spans of some rows of activations. Only the last span of a row has an odd number of
/// groups.
struct Chunk {
  const ActivationGroup* in;
  std::size_t stride;
  std::size_t rows;
  std::size_t groups;
  std::size_t span;   ///< In groups.
  std::size_t tiles;  ///< Those of the panel that are filled.
};

/// Fetches the codes of the next panel into L2, a share for each block of rows.
struct NextPanel {
  const std::byte* codes;
  std::size_t tiles;
  std::size_t tile_bytes;
  std::size_t lines;

  DRYWOOD_ALWAYS_INLINE void step() {
    DRYWOOD_UNROLL(1)
    for (std::size_t i = 0; i < lines; ++i, codes += 64) {
      DRYWOOD_UNROLL(1)
      for (std::size_t t = 0; t < tiles; ++t) prefetch<Cache::l2>(codes + t * tile_bytes);
    }
  }
};

template <class Unit>
class UnitProduct {
 public:
  /// `KernelSet::matmul`, which leaves to `parent` what would not gain.
  static void matmul(const KernelSet& parent, const MatmulTask& task, const MatmulTask* other) {
    if (task.rows < Unit::least_rows) return parent.matmul(task, other);
    suits(*task.weights) ? multiply(task) : parent.matmul(task, nullptr);
    if (other != nullptr)
      suits(*other->weights) ? multiply(*other) : parent.matmul(*other, nullptr);
  }

 private:
  using Isa = typename Unit::Isa;
  static constexpr std::size_t band_rows = 128;
  static_assert(band_rows % Unit::block_rows == 0);

  /// With spans of one group, scaling the sums would take longer than the unit saves.
  static bool suits(const Matrix& matrix) {
    return matrix.span % (2 * group_size) == 0 && matrix.span <= chunk_groups * group_size &&
           !matrix.superblocks && matrix.scaling != GroupScales::half_groups;
  }

  template <int Bits, bool Folded>
  static void unpack(Unit& unit, const Matrix& matrix, std::size_t first_block, std::size_t groups,
                     std::size_t tile) {
    StoredBlocks<Isa, Bits, Bits == 8 ? 128 : 32> stored(matrix, first_block, 2);
    DRYWOOD_UNROLL(1)
    for (std::size_t g = 0; g < groups; ++g, stored.template advance<false>()) {
      unit.template unpack<Folded>(stored, tile, g);
    }
  }

  struct Form {
    std::size_t block_bytes;
    decltype(&unpack<4, true>) unpack_tile;
  };

  template <int Bits>
  static Form form_of(bool folded) {
    return {lanes * group_size * Bits / 8, folded ? unpack<Bits, Bits <= 5> : unpack<Bits, false>};
  }

  static Form form_of(WeightFormat format, bool folded) {
    switch (format) {
      case WeightFormat::int3: return form_of<3>(folded);
      case WeightFormat::int4: return form_of<4>(folded);
      case WeightFormat::int5: return form_of<5>(folded);
      case WeightFormat::int6: return form_of<6>(folded);
      default: return form_of<8>(folded);
    }
  }

  static std::size_t blocks_of(std::size_t rows) {
    return (rows + Unit::block_rows - 1) / Unit::block_rows;
  }

  DRYWOOD_NOINLINE static void multiply(const MatmulTask& task) {
    const Matrix& matrix = *task.weights;
    const bool folded = matrix.scaling == GroupScales::nibbles;
    const Form form = form_of(matrix.format, folded);
    const std::size_t groups = (matrix.columns + group_size - 1) / group_size;
    const std::size_t span = matrix.span / group_size;
    const std::size_t depth = chunk_groups / span * span;
    const std::size_t end_tile = task.first_tile + task.tiles;
    Unit unit;
    typename Isa::Floats totals[band_rows * unit_tiles];
    for (std::size_t row = 0, rows = 0; row < task.rows; row += rows) {
      const std::size_t left = task.rows - row;
      const std::size_t bands = (left + band_rows - 1) / band_rows;
      const std::size_t blocks = blocks_of((left + bands - 1) / bands);
      rows = lesser(left, blocks * Unit::block_rows);
      for (std::size_t tile = task.first_tile, tiles = 0; tile < end_tile; tile += tiles) {
        tiles = lesser(Unit::tiles(folded), end_tile - tile);
        // A unit may take rows in pairs.
        for (std::size_t i = 0; i < (rows + rows % 2) * unit_tiles; ++i) totals[i] = Isa::splat(0);
        for (std::size_t first = 0; first < groups; first += depth) {
          const Chunk chunk{task.in + row * groups + first, groups, rows,
                            lesser(depth, groups - first),  span,   tiles};
          const std::size_t next_block =
              first + depth < groups ? tile * groups + first + depth : (tile + tiles) * groups;
          for (std::size_t t = 0; t < tiles; ++t) {
            form.unpack_tile(unit, matrix, (tile + t) * groups + first, chunk.groups, t);
            prefetch(matrix.row_scales + (tile + t) * lanes);
            prefetch<Cache::l2>(matrix.group_scales +
                                (next_block + t * groups) * codec::group_scale_step(matrix));
          }
          const NextPanel next{matrix.data + next_block * form.block_bytes, tiles,
                               groups * form.block_bytes,
                               (depth * form.block_bytes / 64 + blocks - 1) / blocks};
          folded ? unit.template multiply<true>(chunk, next, totals)
                 : unit.template multiply<false>(chunk, next, totals);
        }
        float* out = task.out + row * task.out_stride + (tile - task.first_tile) * lanes;
        for (std::size_t t = 0; t < tiles; ++t) {
          finish_tile<Isa>(task, tile + t, totals + t, unit_tiles, rows, out + t * lanes);
        }
      }
    }
  }
};

}  // namespace drywood::kernels
