// The inner loops of a matrix product: some rows of int8 activations times the blocks of a tile.
#pragma once

#include "kernels/blocks.hpp"
#include "kernels/spans.hpp"

namespace drywood::kernels {

/// A set that takes one row at a time is too slow to gain from a second stream of weights or from
/// loops for short spans, which would be most of its code.
template <class Isa>
constexpr bool has_special_loops = Isa::direct_rows >= paired_rows;

/// The start of a run over a whole group, or else over one half of it.
template <class Isa, bool Whole, int Reach>
DRYWOOD_ALWAYS_INLINE inline typename Isa::Run begin_run(const ActivationGroup& group,
                                                         std::size_t half) {
  if constexpr (Whole) {
    return Isa::begin_run(group.starts[Reach > 32]);
  } else if constexpr (Isa::wide_runs) {
    return Isa::begin_half_run(group.sums, half);
  } else {
    return Isa::begin_run(group.starts[1 + half]);
  }
}

/// Adds the products of one block of each of `Tiles` tiles, from `tile` on, with one group of each
/// of `Rows` rows to `sums`.
template <class Isa, std::size_t Rows, std::size_t Tiles, bool ShortSpans, class Blocks>
DRYWOOD_ALWAYS_INLINE inline void multiply_block(const Blocks& blocks, std::size_t tile,
                                                 const ActivationGroup* in, std::size_t stride,
                                                 typename Isa::Ints (&sums)[Rows][Blocks::tiles]) {
  constexpr bool in_runs = !Blocks::folded && (Isa::wide_runs || Blocks::reach <= 32);
  constexpr bool one_run = !Blocks::halves && (Isa::wide_runs || Blocks::reach <= 16);
  constexpr std::size_t run_quads = one_run ? quads_per_group : quads_per_group / 2;
  DRYWOOD_UNROLL(2)
  for (std::size_t first = 0; first < quads_per_group; first += run_quads) {
    const std::size_t half = first / run_quads;
    [[maybe_unused]] typename Isa::Run runs[Rows][Tiles];
    if constexpr (in_runs) {
      unrolled<Rows, Tiles>([&](std::size_t r, std::size_t t) {
        runs[r][t] = begin_run<Isa, one_run, Blocks::reach>(in[r * stride], half);
      });
    }
    DRYWOOD_UNROLL(8)
    for (std::size_t k = first; k < first + run_quads; ++k) {
      typename Isa::Quads weights[Tiles];
      unrolled<1, Tiles>(
          [&](std::size_t, std::size_t t) { weights[t] = blocks.read(tile + t, k); });
      unrolled<Rows, Tiles>([&](std::size_t r, std::size_t t) {
        const std::int8_t* values = in[r * stride].values + k * quad;
        if constexpr (in_runs) {
          runs[r][t] = Isa::add_to_run(runs[r][t], weights[t], values);
        } else if constexpr (Blocks::folded) {
          sums[r][tile + t] = Isa::add_to_run(sums[r][tile + t], weights[t], values);
        } else {
          sums[r][tile + t] = Isa::dot_signed(sums[r][tile + t], weights[t], values,
                                              blocks.template scales<ShortSpans>(tile + t, half));
        }
      });
    }
    if constexpr (in_runs) {
      unrolled<1, Tiles>([&](std::size_t, std::size_t t) {
        const auto& scales = blocks.template scales<ShortSpans>(tile + t, half);
        unrolled<Rows, 1>([&](std::size_t r, std::size_t) {
          sums[r][tile + t] = Isa::add(sums[r][tile + t], Isa::end_run(runs[r][t], scales));
        });
      });
    }
  }
}

/// Adds the products of `Rows` rows to `totals`, [row][tile], span by span. `ShortSpans` promises
/// `Inputs::short_spans`, which frees the registers of the integer sums.
template <class Isa, std::size_t Rows, bool ShortSpans, class Blocks>
DRYWOOD_NOINLINE void multiply_rows(Blocks& next, const Inputs& inputs, std::size_t row,
                                    typename Isa::Floats* totals) {
  next.begin_pass(row, Rows);
  Blocks blocks = next;
  const std::size_t stride = inputs.stride;
  const ActivationGroup* in = inputs.first + row * stride;
  typename Isa::Floats products[Rows * Blocks::tiles];
  const SpanTotals<Isa, ShortSpans, Rows, Blocks::tiles> spans(inputs, totals + row * Blocks::tiles,
                                                               products);
  for (std::size_t left = inputs.groups; left > 0;) {
    typename Isa::Ints sums[Rows][Blocks::tiles];
    unrolled<Rows, Blocks::tiles>([&](std::size_t r, std::size_t t) {
      if constexpr (Blocks::folded) {
        sums[r][t] = Isa::begin_run(in[r * stride].starts[2]);
      } else {
        sums[r][t] = typename Isa::Ints{};
      }
    });
    std::size_t count = ShortSpans ? 1 : lesser(left, inputs.span);
    left -= count;
    do {
      // With several rows, more tiles at once than a panel has would spill registers.
      constexpr std::size_t together =
          Rows == 1 ? Blocks::tiles : lesser(Blocks::tiles, Isa::tiles);
      unrolled<1, Blocks::tiles / together>([&](std::size_t, std::size_t t) {
        multiply_block<Isa, Rows, together, ShortSpans>(blocks, t * together, in, stride, sums);
      });
      ++in;
      blocks.template advance<ShortSpans>();
      if constexpr (Rows >= aside_rows && requires { blocks.aside; }) {
        blocks.aside.template fetch<Rows / 2>();
      }
    } while (--count > 0);
    spans.add(sums, in, stride, left);
  }
  next.end_pass(blocks);
}

/// The same for rows `row` to `end`, at most `Rows` at a time.
template <class Isa, std::size_t Rows, bool ShortSpans, class Blocks>
void multiply_all_rows(Blocks& blocks, const Inputs& inputs, std::size_t row, std::size_t end,
                       typename Isa::Floats* totals) {
  for (; end - row >= Rows; row += Rows) {
    if constexpr (requires { Isa::own_rows; }) {
      Isa::template multiply_rows<Rows, ShortSpans>(blocks, inputs, row, totals);
    } else {
      multiply_rows<Isa, Rows, ShortSpans>(blocks, inputs, row, totals);
    }
  }
  if constexpr (Rows > 1) {
    if (row < end) multiply_all_rows<Isa, Rows - 1, ShortSpans>(blocks, inputs, row, end, totals);
  }
}

template <class Isa, std::size_t Rows, class Blocks>
DRYWOOD_NOINLINE void multiply_blocks(Blocks& blocks, const Inputs& inputs, std::size_t rows,
                                      typename Isa::Floats* totals) {
  if constexpr (has_special_loops<Isa> && Blocks::has_short_spans) {
    if (inputs.short_spans)
      return multiply_all_rows<Isa, Rows, true>(blocks, inputs, 0, rows, totals);
  }
  multiply_all_rows<Isa, Rows, false>(blocks, inputs, 0, rows, totals);
}

}  // namespace drywood::kernels
