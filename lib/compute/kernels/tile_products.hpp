// The inner loops of a matrix product: some rows of int8 activations times the blocks of a tile.
#pragma once

#include "kernels/blocks.hpp"
#include "kernels/elementwise.hpp"

namespace drywood::kernels {

/// Quantized activations, [rows][stride], from some group on.
struct Inputs {
  const ActivationGroup* first;
  std::size_t stride;  ///< Groups in a whole row.
  std::size_t groups;  ///< How many groups of each row to multiply.
  std::size_t span;    ///< How many groups share an activation scale.
};

/// Adds the products of one block of each tile with one group of each of `Rows` rows to `sums`.
template <class Isa, std::size_t Rows, class Blocks>
[[gnu::always_inline]] inline void multiply_block(const Blocks& blocks, const ActivationGroup* in,
                                                  std::size_t stride,
                                                  typename Isa::Ints (&sums)[Rows][Blocks::tiles]) {
  constexpr std::size_t tiles = Blocks::tiles;
  constexpr bool in_runs = Isa::wide_runs || Blocks::reach <= 32;
  constexpr bool one_run = Isa::wide_runs || Blocks::reach <= 16;
  constexpr std::size_t run_quads = one_run ? quads_per_group : quads_per_group / 2;
#pragma GCC unroll 2
  for (std::size_t first = 0; first < quads_per_group; first += run_quads) {
    [[maybe_unused]] typename Isa::Run runs[Rows][tiles];
    if constexpr (in_runs) {
      const std::size_t start = one_run ? Blocks::reach > 32 : 1 + first / run_quads;
      unrolled<Rows, tiles>([&](std::size_t r, std::size_t t) {
        runs[r][t] = Isa::begin_run(in[r * stride].starts[start]);
      });
    }
#pragma GCC unroll 8
    for (std::size_t k = first; k < first + run_quads; ++k) {
      typename Isa::Quads weights[tiles];
      unrolled<1, tiles>([&](std::size_t, std::size_t t) { weights[t] = blocks.read(t, k); });
      unrolled<Rows, tiles>([&](std::size_t r, std::size_t t) {
        const std::int8_t* values = in[r * stride].values + k * quad;
        if constexpr (in_runs) {
          runs[r][t] = Isa::add_to_run(runs[r][t], weights[t], values);
        } else {
          sums[r][t] = Isa::dot_signed(sums[r][t], weights[t], values, blocks.scales(t));
        }
      });
    }
    if constexpr (in_runs) {
      unrolled<Rows, tiles>([&](std::size_t r, std::size_t t) {
        sums[r][t] = Isa::add(sums[r][t], Isa::end_run(runs[r][t], blocks.scales(t)));
      });
    }
  }
}

/// Adds the products of `Rows` rows to `totals`, [row][tile], with one fused multiply-add for each
/// span, in order. `ShortSpans` promises that a span is one group, which frees the registers of the
/// integer sums.
template <class Isa, std::size_t Rows, bool ShortSpans, class Blocks>
[[gnu::noinline]] void multiply_rows(Blocks& next, const Inputs& inputs, std::size_t row,
                                     typename Isa::Floats* totals) {
  next.begin_pass(row, Rows);
  Blocks blocks = next;
  const std::size_t stride = inputs.stride;
  const ActivationGroup* in = inputs.first + row * stride;
  totals += row * Blocks::tiles;
  for (std::size_t left = inputs.groups; left > 0;) {
    typename Isa::Ints sums[Rows][Blocks::tiles];
    unrolled<Rows, Blocks::tiles>(
        [&](std::size_t r, std::size_t t) { sums[r][t] = typename Isa::Ints{}; });
    std::size_t count = ShortSpans ? 1 : lesser(left, inputs.span);
    left -= count;
    do {
      multiply_block<Isa, Rows>(blocks, in++, stride, sums);
      blocks.advance();
    } while (--count > 0);
    unrolled<Rows, Blocks::tiles>([&](std::size_t r, std::size_t t) {
      auto& total = totals[r * Blocks::tiles + t];
      total = Isa::fma(Isa::to_floats(sums[r][t]), Isa::splat((in - 1)[r * stride].scale), total);
    });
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
void multiply_blocks(Blocks& blocks, const Inputs& inputs, std::size_t rows,
                     typename Isa::Floats* totals) {
  if (inputs.span == 1) return multiply_all_rows<Isa, Rows, true>(blocks, inputs, 0, rows, totals);
  multiply_all_rows<Isa, Rows, false>(blocks, inputs, 0, rows, totals);
}

}  // namespace drywood::kernels
