// Quantized weights times int8 activations. A few rows are multiplied straight from the stored
// codes, so that memory is read once; more rows share a panel of codes unpacked into L1.
#pragma once

#include "kernels/tile_products.hpp"

namespace drywood::kernels {

/// How many blocks ahead to prefetch for a single tile.
constexpr std::size_t blocks_ahead = 12;

/// The whole rows of activations from `first` on, before any tile's superblocks are set.
DRYWOOD_ALWAYS_INLINE inline Inputs inputs_for(const Matrix& matrix, const ActivationGroup* first,
                                               std::size_t groups) {
  const bool short_spans =
      matrix.span == group_size && matrix.scaling == GroupScales::bytes && !matrix.superblocks;
  return {first, groups, groups, matrix.span / group_size, short_spans, 0, {}};
}

/// Unpacks `Isa::tiles` tiles from `tile` on into a panel, and adds their products to `totals`,
/// [rows][Isa::tiles]. Tiles past the end of the task repeat its last one.
template <class Isa, class Stored, class Form>
void multiply_through_panel(const MatmulTask& task, std::size_t tile, const float* out,
                            const Inputs& inputs, std::size_t rows, typename Isa::Floats* totals) {
  const Matrix& matrix = *task.weights;
  const std::size_t end_tile = task.first_tile + task.tiles;
  // Such a panel takes 18 to 22 KB, and the smallest L1 of the CPUs that we serve has 32.
  constexpr std::size_t usual_groups = 32 / Isa::tiles;
  const std::size_t panel_groups =
      inputs.span > usual_groups ? inputs.span : usual_groups / inputs.span * inputs.span;
  UnpackedBlock<Isa, Form> panel[codec::max_span / group_size][Isa::tiles];
  PanelBlocks<Isa, Form> blocks{
      {},
      panel,
      Stored::lookahead(matrix, (tile + Isa::tiles) * inputs.stride, Isa::tiles,
                        (rows + Isa::panel_rows - 1) / Isa::panel_rows),
      out,
      task.out_stride,
      {task.aside, task.aside_step}};
  for (std::size_t first = 0; first < inputs.groups; first += panel_groups) {
    Inputs part = inputs;
    part.first += first;
    part.first_group = first;
    part.groups = lesser(inputs.groups - first, panel_groups);
    DRYWOOD_UNROLL(1)
    for (std::size_t t = 0; t < Isa::tiles; ++t) {
      const std::size_t own = lesser(tile + t, end_tile - 1);
      part.superblocks.set(t, matrix, own, inputs.stride);
      Stored stored(matrix, own * inputs.stride + first, blocks_ahead);
      for (std::size_t g = 0; g < part.groups; ++g, stored.template advance<false>())
        panel[g][t].unpack(stored);
    }
    multiply_blocks<Isa, Isa::panel_rows>(blocks, part, rows, totals);
  }
}

/// Chooses that function, with the scales folded into the panel where that is possible.
template <class Isa, class Stored>
auto panel_product_for(const Matrix& matrix) {
  if constexpr (Folds<Isa> && Stored::may_have_nibbles) {
    if (matrix.scaling == GroupScales::nibbles) {
      return &multiply_through_panel<Isa, Stored, BlockForm<128, GroupScales::nibbles>>;
    }
  }
  return &multiply_through_panel<Isa, Stored, typename Stored::Form>;
}

/// Clears the totals of a few rows, and prefetches what `finish_tile` would otherwise wait for: the
/// row scales are in main memory, and the outputs are often in another core's cache.
template <class Isa>
DRYWOOD_NOINLINE void begin_tile(const MatmulTask& task, std::size_t tile, std::size_t rows,
                                 const float* out, typename Isa::Floats* totals) {
  prefetch(task.weights->row_scales + tile * lanes);
  for (std::size_t r = 0; r < rows; ++r) {
    prefetch_to_write(out + r * task.out_stride);
    totals[r] = Isa::splat(0);
  }
}

/// Applies the row scales and the bias to one tile's totals, which lie `step` apart, and stores
/// them.
template <class Isa>
DRYWOOD_NOINLINE void finish_tile(const MatmulTask& task, std::size_t tile,
                                  const typename Isa::Floats* totals, std::size_t step,
                                  std::size_t rows, float* out) {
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

template <class Isa, class Stored>
DRYWOOD_NOINLINE void multiply_task(const MatmulTask& task) {
  const Matrix& matrix = *task.weights;
  const std::size_t groups = (matrix.columns + group_size - 1) / group_size;
  const std::size_t end_tile = task.first_tile + task.tiles;
  constexpr std::size_t most_rows = max_band_rows / Isa::panel_rows * Isa::panel_rows;
  const std::size_t bands = (task.rows + most_rows - 1) / most_rows;
  typename Isa::Floats totals[most_rows * Isa::tiles];
  for (std::size_t first = 0, band = 0; first < task.rows; ++band) {
    const std::size_t share = (task.rows - first + bands - band - 1) / (bands - band);
    const std::size_t rows = lesser(
        task.rows - first, (share + Isa::panel_rows - 1) / Isa::panel_rows * Isa::panel_rows);
    Inputs inputs = inputs_for(matrix, task.in + first * groups, groups);
    const bool direct = rows <= Isa::direct_rows;
    const std::size_t step = direct ? 1 : Isa::tiles;
    for (std::size_t tile = task.first_tile; tile < end_tile; tile += step) {
      float* out = task.out + first * task.out_stride + (tile - task.first_tile) * lanes;
      if (direct) {
        begin_tile<Isa>(task, tile, rows, out, totals);
        Stored stored(matrix, tile * groups, blocks_ahead);
        stored.aside = {task.aside, task.aside_step};
        inputs.superblocks.set(0, matrix, tile, groups);
        multiply_blocks<Isa, Isa::direct_rows>(stored, inputs, rows, totals);
      } else {
        prefetch(matrix.row_scales + tile * lanes);
        for (std::size_t i = 0; i < rows * step; ++i) totals[i] = Isa::splat(0);
        panel_product_for<Isa, Stored>(matrix)(task, tile, out, inputs, rows, totals);
      }
      for (std::size_t t = 0; t < lesser(step, end_tile - tile); ++t) {
        finish_tile<Isa>(task, tile + t, totals + t, step, rows, out + t * lanes);
      }
    }
    first += rows;
  }
}

/// Multiplies two tasks side by side, one tile of each at a time, for at most `paired_rows` rows.
template <class Isa, class Stored>
void multiply_tasks(const MatmulTask& first, const MatmulTask& second) {
  const std::size_t groups = (first.weights->columns + group_size - 1) / group_size;
  Inputs inputs = inputs_for(*first.weights, first.in, groups);
  const std::size_t rows = first.rows;
  const std::size_t both = lesser(first.tiles, second.tiles);
  for (std::size_t i = 0; i < both; ++i) {
    typename Isa::Floats totals[2 * paired_rows];
    const auto begin = [&](const MatmulTask& task, std::size_t half) {
      begin_tile<Isa>(task, task.first_tile + i, rows, task.out + i * lanes, totals + half * rows);
      inputs.superblocks.set(half, *task.weights, task.first_tile + i, groups);
      return Stored(*task.weights, (task.first_tile + i) * groups, Stored::paired_blocks_ahead);
    };
    SideBySide<Stored> blocks{{}, {begin(first, 0), begin(second, 1)}};
    multiply_blocks<Isa, paired_rows>(blocks, inputs, rows, totals);
    finish_tile<Isa>(first, first.first_tile + i, totals, 2, rows, first.out + i * lanes);
    finish_tile<Isa>(second, second.first_tile + i, totals + 1, 2, rows, second.out + i * lanes);
  }
  MatmulTask rest = first.tiles > both ? first : second;
  rest.first_tile += both;
  rest.tiles -= both;
  rest.out += both * lanes;
  if (rest.tiles > 0) multiply_task<Isa, Stored>(rest);
}

template <class Isa, int Bits, int Reach, GroupScales Scaling = GroupScales::bytes>
void matmul_at(const MatmulTask& task, [[maybe_unused]] const MatmulTask* other) {
  using Stored = StoredBlocks<Isa, Bits, Reach, Scaling>;
  if constexpr (has_special_loops<Isa>) {
    if (other != nullptr) return multiply_tasks<Isa, Stored>(task, *other);
  }
  multiply_task<Isa, Stored>(task);
}

template <class Isa>
auto matmul_for(const Matrix& matrix) -> void (*)(const MatmulTask&, const MatmulTask*) {
  // Only 16-bit runs gain from codebook values within ±16.
  constexpr int narrow = Isa::wide_runs ? 32 : codec::narrow_reach;
  constexpr GroupScales halves = GroupScales::half_groups;
  const std::int8_t* levels = matrix.levels.data();
  std::uint8_t value_bits = 0;
  for (std::size_t i = 0; i < 16; ++i) value_bits |= static_cast<std::uint8_t>(levels[i] + 16);
  switch (matrix.format) {
    case WeightFormat::int3:
      return matrix.scaling == halves ? matmul_at<Isa, 3, 32, halves> : matmul_at<Isa, 3, narrow>;
    case WeightFormat::int4:
      return value_bits < 32 ? matmul_at<Isa, 4, narrow> : matmul_at<Isa, 4, 32>;
    case WeightFormat::int5: return matmul_at<Isa, 5, narrow>;
    case WeightFormat::int6:
      return matrix.scaling == halves ? matmul_at<Isa, 6, 32, halves> : matmul_at<Isa, 6, 32>;
    default: return matmul_at<Isa, 8, 128>;
  }
}

template <class Isa>
void matmul(const MatmulTask& task, const MatmulTask* other) {
  const Matrix& a = *task.weights;
  const auto multiply = matmul_for<Isa>(a);
  if (other == nullptr) return multiply(task, nullptr);
  const Matrix& b = *other->weights;
  const auto multiply_other = matmul_for<Isa>(b);
  const bool alike = multiply == multiply_other && a.scaling == b.scaling &&
                     a.superblocks == b.superblocks && a.group_offsets == b.group_offsets;
  if (has_special_loops<Isa> && alike && task.rows <= paired_rows) return multiply(task, other);
  multiply(task, nullptr);
  multiply_other(*other, nullptr);
}

}  // namespace drywood::kernels
