// Readers of a matrix's blocks of 16 rows by 32 columns: `StoredBlocks` unpacks the stored codes as
// it goes, and `PanelBlocks` reads a panel that was unpacked before.
#pragma once

#include "kernels/elementwise.hpp"

namespace drywood::kernels {

constexpr std::size_t quads_per_group = group_size / quad;
constexpr std::size_t quad_bytes = lanes * quad;

/// Fetches the next tiles into L2, a little for each block that is multiplied, so that memory and
/// the multipliers work at the same time.
struct Lookahead {
  const std::byte* codes;
  const std::int8_t* scales;
  std::size_t lines;  ///< Cache lines of codes to fetch in each step.
  std::size_t scale_bytes;

  [[gnu::always_inline]] void step() {
#pragma GCC unroll 1
    for (std::size_t i = 0; i < lines; ++i, codes += 64) __builtin_prefetch(codes, 0, 2);
    __builtin_prefetch(scales, 0, 2);
    scales += scale_bytes;
  }
};

/// Reads consecutive blocks of one tile as they are stored. Every codebook value lies in [-Reach,
/// Reach), which decides how many products fit a 16-bit sum.
template <class Isa, int Bits, int Reach>
class StoredBlocks {
 public:
  static constexpr std::size_t tiles = 1;
  static constexpr int reach = Reach;
  static constexpr std::size_t block_bytes = lanes * group_size * Bits / 8;

  /// Prefetching starts `ahead` blocks further on. Its rate is divided by `passes`, so that all
  /// passes over some blocks together fetch as many blocks.
  StoredBlocks(const Matrix& matrix, std::size_t first_block, std::size_t ahead,
               std::size_t passes = 1)
      : table_(Isa::load_table(matrix.levels.data())),
        codes_(matrix.data + first_block * block_bytes),
        scales_(matrix.group_scales + first_block * lanes),
        fetched_(codes_ + ahead * block_bytes),
        fetch_step_(64 / passes) {}

  /// A prefetcher that covers `blocks` blocks from `first_block` on in `steps` steps.
  static Lookahead lookahead(const Matrix& matrix, std::size_t first_block, std::size_t blocks,
                             std::size_t steps) {
    return {matrix.data + first_block * block_bytes, matrix.group_scales + first_block * lanes,
            (blocks * block_bytes / 64 + steps - 1) / steps, (blocks * lanes + steps - 1) / steps};
  }

  /// Quad `k`, in the form that the instruction set multiplies.
  [[gnu::always_inline]] typename Isa::Quads read(std::size_t /*tile*/, std::size_t k) const {
    if constexpr (Bits == 4) {
      return Isa::look_up(codes_ + k * quad_bytes / 2, table_);
    } else if constexpr (Bits == 5) {
      return Isa::unpack_quintets(codes_ + k * quad_bytes / 2, codes_ + block_bytes - quad_bytes,
                                  k);
    } else if constexpr (Bits == 6) {
      return Isa::unpack_sextets(codes_ + k / 2 * block_bytes / 4, k % 2 == 1);
    } else {
      return Isa::load_octets(codes_ + k * quad_bytes);
    }
  }

  [[gnu::always_inline]] typename Isa::Scales scales(std::size_t /*tile*/) const {
    return Isa::load_scales(scales_);
  }

  [[gnu::always_inline]] void advance() {
    // Hardware prefetchers stop at page boundaries, and fall behind a loop this busy.
#pragma GCC unroll 8
    for (std::size_t line = 0; line < block_bytes / 64; ++line, fetched_ += fetch_step_) {
      __builtin_prefetch(fetched_);
    }
    __builtin_prefetch(scales_ + 24 * lanes);
    codes_ += block_bytes;
    scales_ += lanes;
  }

  [[gnu::always_inline]] void begin_pass(std::size_t /*row*/, std::size_t /*rows*/) const {}
  [[gnu::always_inline]] void end_pass(const StoredBlocks& advanced) {
    fetched_ = advanced.fetched_;
  }

 private:
  typename Isa::Table table_;
  const std::byte* codes_;
  const std::int8_t* scales_;
  const std::byte* fetched_;
  std::size_t fetch_step_;
};

/// Presents two tiles from different places in memory as one tile of twice the width.
template <class Stored>
struct SideBySide {
  static constexpr std::size_t tiles = 2;
  static constexpr int reach = Stored::reach;
  Stored parts[tiles];

  [[gnu::always_inline]] auto read(std::size_t tile, std::size_t k) const {
    return parts[tile].read(0, k);
  }
  [[gnu::always_inline]] auto scales(std::size_t tile) const { return parts[tile].scales(0); }
  [[gnu::always_inline]] void advance() {
    parts[0].advance();
    parts[1].advance();
  }
  [[gnu::always_inline]] void begin_pass(std::size_t /*row*/, std::size_t /*rows*/) const {}
  [[gnu::always_inline]] void end_pass(const SideBySide& /*advanced*/) {}
};

template <class Isa>
struct UnpackedBlock {
  typename Isa::Quads quads[quads_per_group];
  typename Isa::Scales scales;
};

template <class Isa, int Reach>
struct PanelBlocks {
  static constexpr std::size_t tiles = Isa::tiles;
  static constexpr int reach = Reach;
  const UnpackedBlock<Isa> (*blocks)[tiles];
  Lookahead lookahead;
  const float* out;  ///< Where the first row will go.
  std::size_t out_stride;

  [[gnu::always_inline]] typename Isa::Quads read(std::size_t tile, std::size_t k) const {
    return (*blocks)[tile].quads[k];
  }
  [[gnu::always_inline]] const typename Isa::Scales& scales(std::size_t tile) const {
    return (*blocks)[tile].scales;
  }
  [[gnu::always_inline]] void advance() {
    ++blocks;
    lookahead.step();
  }
  /// Prefetches the output, whose cache lines are often held by another core.
  [[gnu::always_inline]] void begin_pass(std::size_t row, std::size_t rows) const {
    for (std::size_t r = row; r < row + rows; ++r) {
      for (std::size_t t = 0; t < tiles; ++t)
        __builtin_prefetch(out + r * out_stride + t * lanes, 1);
    }
  }
  /// The next pass reads the same blocks, but looks further ahead.
  [[gnu::always_inline]] void end_pass(const PanelBlocks& advanced) {
    lookahead = advanced.lookahead;
  }
};

}  // namespace drywood::kernels
