// Readers of a matrix's blocks of 16 rows by 32 columns: `StoredBlocks` unpacks the stored codes as
// it goes, and `PanelBlocks` reads a panel that was unpacked before.
#pragma once

#include "codec/scale_layout.hpp"
#include "kernels/elementwise.hpp"

namespace drywood::kernels {

constexpr std::size_t quads_per_group = group_size / quad;
constexpr std::size_t quad_bytes = lanes * quad;

/// Fetches the next tiles into L2, a little for each block that is multiplied, so that memory and
/// the multipliers work at the same time.
struct Lookahead {
  const std::byte* codes;
  const std::int8_t* scales;
  std::size_t lines;  ///< Prefetches of codes in each step, which lie `line_bytes` apart.
  std::size_t line_bytes;
  std::size_t scale_bytes;

  DRYWOOD_ALWAYS_INLINE void step() {
    DRYWOOD_UNROLL(1)
    for (std::size_t i = 0; i < lines; ++i, codes += line_bytes) prefetch<Cache::l2>(codes);
    prefetch<Cache::l2>(scales);
    scales += scale_bytes;
  }
};

/// Fetches `MatmulTask::aside`.
struct Aside {
  const std::byte* at = nullptr;
  std::size_t step = 0;

  template <std::size_t Steps>
  DRYWOOD_ALWAYS_INLINE void fetch() {
    if (DRYWOOD_LIKELY(step == 0)) return;
    DRYWOOD_UNROLL(4)
    for (std::size_t i = 0; i < Steps; ++i, at += step) prefetch<Cache::l2>(at);
  }
};

/// What a product's inner loop must know of its blocks. Every codebook value lies in [-Reach,
/// Reach), which decides how many products fit a 16-bit sum. `Scaling` is `half_groups`; or
/// `nibbles`, for a panel whose scales are folded into its weights; or else `bytes`, which also
/// serves nibbles that are looked up on the way.
template <int Reach, GroupScales Scaling>
struct BlockForm {
  static constexpr int reach = Reach;
  static constexpr bool halves = Scaling == GroupScales::half_groups;
  static constexpr bool folded = Scaling == GroupScales::nibbles;
  /// Only forms of version 1 have loops of their own for spans of one group, to save code.
  static constexpr bool has_short_spans = Scaling == GroupScales::bytes;
};

/// Reads consecutive blocks of one tile as they are stored.
template <class Isa, int Bits, int Reach, GroupScales Scaling = GroupScales::bytes>
class StoredBlocks : public BlockForm<Reach, Scaling> {
 public:
  using Form = BlockForm<Reach, Scaling>;
  static constexpr std::size_t tiles = 1;
  static constexpr std::size_t block_bytes = lanes * group_size * Bits / 8;
  /// 8-bit weights reach the memory's limit with a short distance, and lose by a longer one.
  static constexpr std::size_t paired_blocks_ahead = Bits == 8 ? 4 : Isa::paired_blocks_ahead;
  static constexpr bool has_short_spans = Form::has_short_spans && Bits > 3;
  static constexpr bool may_have_nibbles =
      Bits <= 5 && !Form::halves && (Isa::wide_runs || Reach <= codec::narrow_reach);

  /// Prefetching starts `ahead` blocks further on.
  StoredBlocks(const Matrix& matrix, std::size_t first_block, std::size_t ahead)
      : table_(table_of(matrix)),
        codes_(matrix.data + first_block * block_bytes),
        scale_step_(codec::group_scale_step(matrix)),
        scales_(matrix.group_scales + first_block * scale_step_),
        scale_levels_(matrix.scaling == GroupScales::nibbles ? matrix.scale_levels.data()
                                                             : nullptr),
        ahead_(ahead * block_bytes) {}

  /// A prefetcher that covers `blocks` blocks from `first_block` on in `steps` steps.
  static Lookahead lookahead(const Matrix& matrix, std::size_t first_block, std::size_t blocks,
                             std::size_t steps) {
    const std::size_t scale_step = codec::group_scale_step(matrix);
    const std::size_t bytes = (blocks * block_bytes + steps - 1) / steps;
    const std::size_t lines = (bytes + 63) / 64;
    return {matrix.data + first_block * block_bytes, matrix.group_scales + first_block * scale_step,
            lines, (bytes + lines - 1) / lines, (blocks * scale_step + steps - 1) / steps};
  }

  /// Quad `k`, in the form that the instruction set multiplies.
  DRYWOOD_ALWAYS_INLINE typename Isa::Quads read(std::size_t /*tile*/, std::size_t k) const {
    if constexpr (Bits == 3) {
      return k < 6 ? Isa::look_up(codes_ + k * quad_bytes / 2, table_)
                   : look_up_top_bits(codes_ + (k - 6) * block_bytes / 2);
    } else if constexpr (Bits == 4) {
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

  /// `ShortSpans` promises, here and below, that the scales are those of version 1.
  template <bool ShortSpans>
  DRYWOOD_ALWAYS_INLINE typename Isa::Scales scales(std::size_t /*tile*/, std::size_t half) const {
    if constexpr (may_have_nibbles && !ShortSpans) {
      if (scale_levels_ != nullptr) {
        std::int8_t bytes[lanes];
        Isa::look_up_scales(scales_, scale_levels_, bytes);
        return Isa::load_scales(bytes);
      }
    }
    return Isa::load_scales(scales_ + (Form::halves ? half * lanes : 0));
  }

  template <bool ShortSpans>
  DRYWOOD_ALWAYS_INLINE void advance() {
    // Hardware prefetchers stop at page boundaries, and fall behind a loop this busy.
    DRYWOOD_UNROLL(8)
    for (std::size_t at = 0; at < block_bytes; at += 64) prefetch(codes_ + ahead_ + at);
    prefetch(scales_ + 24 * lanes);
    codes_ += block_bytes;
    scales_ += ShortSpans ? lanes : scale_step_;
  }

  DRYWOOD_ALWAYS_INLINE void begin_pass(std::size_t /*row*/, std::size_t /*rows*/) const {}
  DRYWOOD_ALWAYS_INLINE void end_pass(const StoredBlocks& /*advanced*/) {}

  Aside aside;

 private:
  /// A 3-bit code is looked up as a nibble, whose top bit belongs to another code.
  static typename Isa::Table table_of(const Matrix& matrix) {
    std::int8_t levels[16];
    std::memcpy(levels, matrix.levels.data(), sizeof levels);
    if constexpr (Bits == 3) std::memcpy(levels + 8, matrix.levels.data(), 8);
    return Isa::load_table(levels);
  }

  /// The quad whose 3-bit codes lie in the top bits of the nibbles of three others.
  DRYWOOD_ALWAYS_INLINE typename Isa::Quads look_up_top_bits(const std::byte* in) const {
    const auto nibbles = Isa::gather_top_bits(in);
    return Isa::look_up(reinterpret_cast<const std::byte*>(&nibbles), table_);
  }

  typename Isa::Table table_;
  const std::byte* codes_;
  std::size_t scale_step_;
  const std::int8_t* scales_;
  const std::int8_t* scale_levels_;  ///< Null unless the scales are nibbles.
  std::size_t ahead_;
};

/// Presents two tiles from different places in memory as one tile of twice the width.
template <class Stored>
struct SideBySide : Stored::Form {
  static constexpr std::size_t tiles = 2;
  static constexpr bool has_short_spans = Stored::has_short_spans;
  Stored parts[tiles];

  DRYWOOD_ALWAYS_INLINE auto read(std::size_t tile, std::size_t k) const {
    return parts[tile].read(0, k);
  }
  template <bool ShortSpans>
  DRYWOOD_ALWAYS_INLINE auto scales(std::size_t tile, std::size_t half) const {
    return parts[tile].template scales<ShortSpans>(0, half);
  }
  template <bool ShortSpans>
  DRYWOOD_ALWAYS_INLINE void advance() {
    parts[0].template advance<ShortSpans>();
    parts[1].template advance<ShortSpans>();
  }
  DRYWOOD_ALWAYS_INLINE void begin_pass(std::size_t /*row*/, std::size_t /*rows*/) const {}
  DRYWOOD_ALWAYS_INLINE void end_pass(const SideBySide& /*advanced*/) {}
};

template <class Isa, class Form>
struct UnpackedBlock {
  typename Isa::Quads quads[quads_per_group];
  typename Isa::Scales scales[Form::halves ? 2 : 1];

  template <class Stored>
  DRYWOOD_ALWAYS_INLINE void unpack(const Stored& stored) {
    unrolled<1, Form::halves ? 2 : 1>([&](std::size_t, std::size_t half) {
      scales[half] = stored.template scales<false>(0, half);
    });
    unrolled<1, quads_per_group>([&](std::size_t, std::size_t k) {
      if constexpr (Form::folded) {
        quads[k] = Isa::fold_scales(stored.read(0, k), scales[0]);
      } else {
        quads[k] = stored.read(0, k);
      }
    });
  }
};

template <class Isa, class Form>
struct PanelBlocks : Form {
  static constexpr std::size_t tiles = Isa::tiles;
  const UnpackedBlock<Isa, Form> (*blocks)[tiles];
  Lookahead lookahead;
  const float* out;  ///< Where the first row will go.
  std::size_t out_stride;
  Aside aside;

  DRYWOOD_ALWAYS_INLINE typename Isa::Quads read(std::size_t tile, std::size_t k) const {
    return (*blocks)[tile].quads[k];
  }
  template <bool ShortSpans>
  DRYWOOD_ALWAYS_INLINE const typename Isa::Scales& scales(std::size_t tile,
                                                           std::size_t half) const {
    return (*blocks)[tile].scales[Form::halves ? half : 0];
  }
  template <bool ShortSpans>
  DRYWOOD_ALWAYS_INLINE void advance() {
    ++blocks;
    lookahead.step();
  }
  /// Prefetches the output, whose cache lines are often held by another core.
  DRYWOOD_ALWAYS_INLINE void begin_pass(std::size_t row, std::size_t rows) const {
    for (std::size_t r = row; r < row + rows; ++r) {
      for (std::size_t t = 0; t < tiles; ++t) prefetch_to_write(out + r * out_stride + t * lanes);
    }
  }
  /// The next pass reads the same blocks, but looks further ahead.
  DRYWOOD_ALWAYS_INLINE void end_pass(const PanelBlocks& advanced) {
    lookahead = advanced.lookahead;
    aside = advanced.aside;
  }
};

}  // namespace drywood::kernels
