// The end of a span in a matrix product: its integer sums are scaled and added to the totals.
#pragma once

#include "codec/scale_layout.hpp"
#include "kernels/elementwise.hpp"

namespace drywood::kernels {

/// Where the superblock scales and the group offsets of up to two tiles begin. They are null if the
/// matrix has none.
struct Superblocks {
  const std::uint16_t* scales[2];
  const std::int8_t* offsets[2];
  std::size_t scale_step;
  std::size_t offset_step;
  std::size_t second_half;  ///< From the offsets of a group's first half to those of its second.

  /// Both places must get matrices with the same kinds of scales.
  [[gnu::always_inline]] void set(std::size_t place, const Matrix& matrix, std::size_t tile,
                                  std::size_t groups) {
    if (!matrix.superblocks) return;
    scales[place] = matrix.superblock_scales + codec::superblock_at(matrix, tile, 0);
    scale_step = codec::superblock_step(matrix);
    if (!matrix.group_offsets) return;
    offset_step = codec::group_scale_step(matrix);
    offsets[place] = matrix.group_scales + tile * groups * offset_step + codec::term_bytes(matrix);
    second_half = codec::term_bytes(matrix) - lanes;
  }
};

/// Quantized activations, [rows][stride], from some group on, and what ends their spans.
struct Inputs {
  const ActivationGroup* first;
  std::size_t stride;       ///< Groups in a whole row.
  std::size_t groups;       ///< How many groups of each row to multiply.
  std::size_t span;         ///< How many groups share an activation scale.
  bool short_spans;         ///< A span is one group, and the scales are those of version 1.
  std::size_t first_group;  ///< The place of `first` in its row.
  Superblocks superblocks;
};

/// Ends a span of a matrix with superblocks: the `count` groups from `group` of a row on, whose
/// activations start at `in`. All widths share this one copy.
template <class Isa, std::size_t Rows, std::size_t Tiles>
[[gnu::noinline]] void end_superblock_span(const typename Isa::Ints (&products)[Rows][Tiles],
                                           const Inputs& inputs, const ActivationGroup* in,
                                           std::size_t group, std::size_t count,
                                           typename Isa::Floats* totals) {
  const Superblocks& superblocks = inputs.superblocks;
  const std::size_t stride = inputs.stride;
  const std::size_t at = group / codec::superblock_groups * superblocks.scale_step;
  const auto add = [&](std::size_t t, const std::uint16_t* halves, const auto& sum_of) {
    const auto units = Isa::load_halves(halves);
    unrolled<Rows, 1>([&](std::size_t r, std::size_t) {
      auto& total = totals[r * Tiles + t];
      total = Isa::fma(Isa::to_floats(sum_of(r)), Isa::splat(in[r * stride].scale) * units, total);
    });
  };
#pragma GCC unroll 1
  for (std::size_t t = 0; t < Tiles; ++t) {
    const std::uint16_t* halves = superblocks.scales[t] + at;
    __builtin_prefetch(halves + 8 * lanes);
    add(t, halves, [&](std::size_t r) { return products[r][t]; });
    if (superblocks.offsets[t] == nullptr) continue;
    typename Isa::Ints sums[Rows];
    unrolled<Rows, 1>([&](std::size_t r, std::size_t) { sums[r] = typename Isa::Ints{}; });
    const std::int8_t* bytes = superblocks.offsets[t] + group * superblocks.offset_step;
    std::size_t g = 0;
    do {
      const auto offsets = Isa::load_offsets(bytes, bytes + superblocks.second_half);
      unrolled<Rows, 1>([&](std::size_t r, std::size_t) {
        sums[r] = Isa::add_offsets(sums[r], offsets, in[r * stride + g].sums);
      });
      bytes += superblocks.offset_step;
    } while (++g < count);
    add(t, halves + lanes, [&](std::size_t r) { return sums[r]; });
  }
}

/// Adds `sums` to `totals`, [row][tile], for the span of `count` groups that starts at `in` and has
/// `left` groups of `inputs` after it.
template <class Isa, bool ShortSpans, std::size_t Rows, std::size_t Tiles>
[[gnu::always_inline]] inline void end_span(const typename Isa::Ints (&sums)[Rows][Tiles],
                                            const Inputs& inputs, const ActivationGroup* in,
                                            std::size_t stride, std::size_t count, std::size_t left,
                                            typename Isa::Floats* totals) {
  if (ShortSpans || inputs.superblocks.scales[0] == nullptr) {
    unrolled<Rows, Tiles>([&](std::size_t r, std::size_t t) {
      auto& total = totals[r * Tiles + t];
      total = Isa::fma(Isa::to_floats(sums[r][t]), Isa::splat(in[r * stride].scale), total);
    });
    return;
  }
  // The call gets a copy, so that the sums themselves can stay in registers.
  typename Isa::Ints copy[Rows][Tiles];
  unrolled<Rows, Tiles>([&](std::size_t r, std::size_t t) { copy[r][t] = sums[r][t]; });
  end_superblock_span<Isa>(copy, inputs, in, inputs.first_group + inputs.groups - left - count,
                           count, totals);
}

}  // namespace drywood::kernels
