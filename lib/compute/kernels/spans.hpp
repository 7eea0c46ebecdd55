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
  DRYWOOD_ALWAYS_INLINE void set(std::size_t place, const Matrix& matrix, std::size_t tile,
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
  std::size_t first_group;  ///< The place of `first` in its row, never within a superblock.
  Superblocks superblocks;
};

/// Adds the `sums` of a span, whose activations include `in`, to `totals`, [row][tile].
template <class Isa, std::size_t Rows, std::size_t Tiles>
DRYWOOD_ALWAYS_INLINE inline void add_span(const typename Isa::Ints (&sums)[Rows][Tiles],
                                           const ActivationGroup* in, std::size_t stride,
                                           typename Isa::Floats* totals) {
  unrolled<Rows, Tiles>([&](std::size_t r, std::size_t t) {
    auto& total = totals[r * Tiles + t];
    total = Isa::fma(Isa::to_floats(sums[r][t]), Isa::splat(in[r * stride].scale), total);
  });
}

/// Ends the superblock whose last group is the one before `end` in the row, and before `in` in the
/// activations. It scales its `products`, adds them and its offsets to `totals`, and clears them.
/// All widths share this one copy.
template <class Isa, std::size_t Rows, std::size_t Tiles>
DRYWOOD_NOINLINE void end_superblock(typename Isa::Floats* products, const Inputs& inputs,
                                     const ActivationGroup* in, std::size_t end,
                                     typename Isa::Floats* totals) {
  const Superblocks& superblocks = inputs.superblocks;
  const std::size_t index = (end - 1) / codec::superblock_groups;
  const auto add = [&](const typename Isa::Floats* terms, std::size_t place) {
    unrolled<1, Tiles>([&](std::size_t, std::size_t t) {
      const std::uint16_t* halves = superblocks.scales[t] + index * superblocks.scale_step + place;
      prefetch(halves + 8 * lanes);
      const auto units = Isa::load_halves(halves);
      unrolled<Rows, 1>([&](std::size_t r, std::size_t) {
        totals[r * Tiles + t] = Isa::fma(terms[r * Tiles + t], units, totals[r * Tiles + t]);
      });
    });
  };
  add(products, 0);
  unrolled<Rows * Tiles, 1>([&](std::size_t i, std::size_t) { products[i] = Isa::splat(0); });
  if (superblocks.offsets[0] == nullptr) return;

  typename Isa::Floats shifts[Rows * Tiles];
  unrolled<Rows * Tiles, 1>([&](std::size_t i, std::size_t) { shifts[i] = Isa::splat(0); });
  const std::size_t stride = inputs.stride;
  std::size_t group = index * codec::superblock_groups;
  in -= end - group;
  do {
    typename Isa::Ints sums[Rows][Tiles];
    unrolled<Rows, Tiles>([&](std::size_t r, std::size_t t) { sums[r][t] = typename Isa::Ints{}; });
    const std::size_t span_end = lesser(end, group + inputs.span);
    do {
      unrolled<1, Tiles>([&](std::size_t, std::size_t t) {
        const std::int8_t* bytes = superblocks.offsets[t] + group * superblocks.offset_step;
        const auto offsets = Isa::load_offsets(bytes, bytes + superblocks.second_half);
        unrolled<Rows, 1>([&](std::size_t r, std::size_t) {
          sums[r][t] = Isa::add_offsets(sums[r][t], offsets, in[r * stride].sums);
        });
      });
      ++in;
    } while (++group < span_end);
    add_span<Isa>(sums, in - 1, stride, shifts);
  } while (group < end);
  add(shifts, lanes);
}

/// Takes the sums of one span after another, and adds them to `totals`, [row][tile]. Those of a
/// superblock gather in `products` first.
template <class Isa, bool ShortSpans, std::size_t Rows, std::size_t Tiles>
class SpanTotals {
 public:
  using Floats = typename Isa::Floats;

  DRYWOOD_ALWAYS_INLINE SpanTotals(const Inputs& inputs, Floats* totals,
                                   Floats (&products)[Rows * Tiles])
      : inputs_(inputs), totals_(totals), target_(totals) {
    if (ShortSpans || inputs.superblocks.scales[0] == nullptr) return;
    target_ = products;
    unrolled<Rows * Tiles, 1>([&](std::size_t i, std::size_t) { products[i] = Isa::splat(0); });
  }

  /// The span ends before `in`, and `left` groups of the inputs follow it.
  DRYWOOD_ALWAYS_INLINE void add(const typename Isa::Ints (&sums)[Rows][Tiles],
                                 const ActivationGroup* in, std::size_t stride,
                                 std::size_t left) const {
    add_span<Isa>(sums, in - 1, stride, target_);
    if (ShortSpans || target_ == totals_) return;
    const std::size_t end = inputs_.first_group + inputs_.groups - left;
    if (left == 0 || end % codec::superblock_groups == 0)
      end_superblock<Isa, Rows, Tiles>(target_, inputs_, in, end, totals_);
  }

 private:
  const Inputs& inputs_;
  Floats* totals_;
  Floats* target_;
};

}  // namespace drywood::kernels
