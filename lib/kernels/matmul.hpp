// Quantized weights times int8 activations. A few rows are multiplied straight from the stored
// codes, so that memory is read once; more rows share a panel of codes unpacked into L1.
#pragma once

#include "kernels/blocks.hpp"
#include "kernels/elementwise.hpp"

namespace drywood::kernels {

/// Some rows of activations, from one group on.
struct Inputs {
  const ActivationGroup* first;
  std::size_t stride;  ///< Groups in a whole row.
  std::size_t groups;  ///< To multiply.
  std::size_t span;    ///< In groups.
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

/// Adds to the totals of `Rows` rows, which are [row][tile]: one fused multiply-add a span, in
/// order. With `ShortSpans` a span is known to be one group, which frees its sums' registers.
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
    multiply_rows<Isa, Rows, ShortSpans>(blocks, inputs, row, totals);
  }
  if constexpr (Rows > 1) {
    if (row < end) multiply_all_rows<Isa, Rows - 1, ShortSpans>(blocks, inputs, row, end, totals);
  }
}

/// Multiplies `Isa::tiles` tiles from `tile` on. Those past the task's repeat the last one.
template <class Isa, int Bits, int Reach>
void multiply_through_panel(const MatmulTask& task, std::size_t tile, const float* out,
                            const Inputs& inputs, std::size_t rows, typename Isa::Floats* totals) {
  const Matrix& matrix = *task.weights;
  const std::size_t end_tile = task.first_tile + task.tiles;
  constexpr std::size_t usual_groups = 16;
  const std::size_t panel_groups =
      inputs.span > usual_groups ? inputs.span : usual_groups / inputs.span * inputs.span;
  UnpackedBlock<Isa> panel[codec::max_span / group_size][Isa::tiles];
  PanelBlocks<Isa, Reach> blocks{
      panel,
      StoredBlocks<Isa, Bits, Reach>::lookahead(matrix, (tile + Isa::tiles) * inputs.stride, Isa::tiles,
                                         (rows + Isa::panel_rows - 1) / Isa::panel_rows),
      out, task.out_stride};
  for (std::size_t first = 0; first < inputs.groups; first += panel_groups) {
    Inputs part = inputs;
    part.first += first;
    part.groups = lesser(inputs.groups - first, panel_groups);
    for (std::size_t t = 0; t < Isa::tiles; ++t) {
      StoredBlocks<Isa, Bits, Reach> stored(matrix,
                                     lesser(tile + t, end_tile - 1) * inputs.stride + first);
      for (std::size_t g = 0; g < part.groups; ++g, stored.advance()) {
        unrolled<1, quads_per_group>(
            [&](std::size_t, std::size_t k) { panel[g][t].quads[k] = stored.read(0, k); });
        panel[g][t].scales = stored.scales(0);
      }
    }
    if (inputs.span == 1) {
      multiply_all_rows<Isa, Isa::panel_rows, true>(blocks, part, 0, rows, totals);
    } else {
      multiply_all_rows<Isa, Isa::panel_rows, false>(blocks, part, 0, rows, totals);
    }
  }
}

/// Applies the row scales and the bias to one tile's totals, which lie `step` apart, and stores
/// them.
template <class Isa>
void finish_tile(const MatmulTask& task, std::size_t tile, const typename Isa::Floats* totals,
                 std::size_t step, std::size_t rows, float* out) {
  using Row = Elementwise<Isa>;
  const Matrix& matrix = *task.weights;
  const std::size_t outputs = matrix.rows - tile * lanes;
  const auto scales = Isa::load(matrix.row_scales + tile * lanes);
  for (std::size_t r = 0; r < rows; ++r, out += task.out_stride) {
    auto result = totals[r * step] * scales;
    if (matrix.bias != nullptr)
      result = result + Row::load_up_to(matrix.bias + tile * lanes, outputs);
    if (task.accumulate) result = Row::load_up_to(out, outputs) + result;
    Row::store_up_to(out, outputs, result);
  }
}

template <class Isa, int Bits, int Reach>
void matmul_at(const MatmulTask& task) {
  const Matrix& matrix = *task.weights;
  const std::size_t groups = (matrix.columns + group_size - 1) / group_size;
  const std::size_t end_tile = task.first_tile + task.tiles;
  // A band of activations stays in L2 while the tiles pass by.
  constexpr std::size_t most_rows = 144 / Isa::panel_rows * Isa::panel_rows;
  const std::size_t fitting = lesser(most_rows, 36 + 6000 / groups);
  const std::size_t bands = (task.rows + fitting - 1) / fitting;
  typename Isa::Floats totals[most_rows * Isa::tiles];
  for (std::size_t first = 0, band = 0; first < task.rows; ++band) {
    const std::size_t share = (task.rows - first + bands - band - 1) / (bands - band);
    const std::size_t rows = lesser(
        task.rows - first, (share + Isa::panel_rows - 1) / Isa::panel_rows * Isa::panel_rows);
    const Inputs inputs{task.in + first * groups, groups, groups, matrix.span / group_size};
    const bool direct = rows <= Isa::most_direct_rows;
    const std::size_t step = direct ? 1 : Isa::tiles;
    for (std::size_t tile = task.first_tile; tile < end_tile; tile += step) {
      float* out = task.out + first * task.out_stride + (tile - task.first_tile) * lanes;
      // `finish_tile` would otherwise wait for these: one is in memory, one in another core.
      __builtin_prefetch(matrix.row_scales + tile * lanes);
      for (std::size_t r = 0; r < rows && direct; ++r)
        __builtin_prefetch(out + r * task.out_stride, 1);
      for (std::size_t i = 0; i < rows * step; ++i) totals[i] = Isa::splat(0);
      if (direct) {
        StoredBlocks<Isa, Bits, Reach> stored(matrix, tile * groups);
        multiply_all_rows<Isa, Isa::direct_rows, false>(stored, inputs, 0, rows, totals);
      } else {
        multiply_through_panel<Isa, Bits, Reach>(task, tile, out, inputs, rows, totals);
      }
      for (std::size_t t = 0; t < lesser(step, end_tile - tile); ++t) {
        finish_tile<Isa>(task, tile + t, totals + t, step, rows, out + t * lanes);
      }
    }
    first += rows;
  }
}

[[gnu::always_inline]] inline bool has_narrow_table(const Matrix& matrix) {
  const std::int8_t* levels = matrix.levels.data();
  std::uint8_t bits = 0;
  for (std::size_t i = 0; i < 16; ++i) bits |= static_cast<std::uint8_t>(levels[i] + 16);
  return bits < 32;
}

template <class Isa>
void matmul(const MatmulTask& task) {
  // Only 16-bit runs gain from narrow levels.
  constexpr int narrow = Isa::wide_runs ? 32 : 16;
  switch (task.weights->format) {
    case WeightFormat::int4:
      if (has_narrow_table(*task.weights)) return matmul_at<Isa, 4, narrow>(task);
      return matmul_at<Isa, 4, 32>(task);
    case WeightFormat::int5: return matmul_at<Isa, 5, narrow>(task);
    case WeightFormat::int6: return matmul_at<Isa, 6, 32>(task);
    default: return matmul_at<Isa, 8, 128>(task);
  }
}

}  // namespace drywood::kernels
