// Quantized weights times int8 activations. A few rows are multiplied straight from the stored
// codes, so that memory is read once; more rows share a panel of codes unpacked into L1.
#pragma once

#include "kernels/elementwise.hpp"

namespace drywood::kernels {

constexpr std::size_t quads_per_group = group_size / quad;
constexpr std::size_t quad_bytes = lanes * quad;

/// Reads the stored blocks of 16 rows by 32 columns, one after another.
template <class Isa, int Bits>
class StoredBlocks {
 public:
  static constexpr bool biased = Bits < 8;
  static constexpr std::size_t block_bytes = lanes * group_size * Bits / 8;

  StoredBlocks(const Matrix& matrix, std::size_t first_block)
      : table_(Isa::load_table(matrix.levels.data())),
        codes_(matrix.data + first_block * block_bytes),
        scales_(matrix.group_scales + first_block * lanes) {}

  /// Quads `k` and `k + 1`, for even `k`.
  [[gnu::always_inline]] void read(std::size_t k, typename Isa::Quads (&out)[2]) const {
    const std::byte* at = codes_ + k * block_bytes / quads_per_group;
    if constexpr (Bits == 4) {
      out[0] = Isa::look_up(at, table_);
      out[1] = Isa::look_up(at + quad_bytes / 2, table_);
    } else if constexpr (Bits == 6) {
      Isa::unpack_sextets(at, out);
    } else {
      out[0] = Isa::load_quads(at);
      out[1] = Isa::load_quads(at + quad_bytes);
    }
  }

  [[gnu::always_inline]] typename Isa::Scales scales() const { return Isa::load_scales(scales_); }

  [[gnu::always_inline]] void advance() {
    // Hardware prefetchers stop at page boundaries, and fall behind a loop this busy.
    constexpr std::size_t blocks_ahead = 12;
    for (std::size_t line = 0; line < block_bytes; line += 64) {
      __builtin_prefetch(codes_ + blocks_ahead * block_bytes + line);
    }
    __builtin_prefetch(scales_ + 2 * blocks_ahead * lanes);
    codes_ += block_bytes;
    scales_ += lanes;
  }

 private:
  typename Isa::Table table_;
  const std::byte* codes_;
  const std::int8_t* scales_;
};

template <class Isa>
struct UnpackedBlock {
  typename Isa::Quads pairs[quads_per_group / 2][2];
  typename Isa::Scales scales;
};

/// Reads unpacked blocks the way that `StoredBlocks` reads stored ones.
template <class Isa, bool Biased>
struct PanelBlocks {
  static constexpr bool biased = Biased;
  const UnpackedBlock<Isa>* block;

  [[gnu::always_inline]] void read(std::size_t k, typename Isa::Quads (&out)[2]) const {
    out[0] = block->pairs[k / 2][0];
    out[1] = block->pairs[k / 2][1];
  }
  [[gnu::always_inline]] typename Isa::Scales scales() const { return block->scales; }
  [[gnu::always_inline]] void advance() { ++block; }
};

/// The integer sums of one block with one group of each of `Rows` rows.
template <class Isa, std::size_t Rows, class Blocks>
[[gnu::always_inline]] inline void multiply_block(const Blocks& blocks, const ActivationGroup* in,
                                                  std::size_t stride,
                                                  typename Isa::Ints (&sums)[Rows]) {
#pragma GCC unroll 2
  for (std::size_t half = 0; half < 2; ++half) {
    [[maybe_unused]] typename Isa::Run runs[Rows];
    if constexpr (Blocks::biased) {
#pragma GCC unroll 4
      for (std::size_t r = 0; r < Rows; ++r) runs[r] = Isa::begin_run(in[r * stride].starts[half]);
    }
#pragma GCC unroll 2
    for (std::size_t pair = 0; pair < 2; ++pair) {
      const std::size_t k = 4 * half + 2 * pair;
      typename Isa::Quads weights[2];
      blocks.read(k, weights);
#pragma GCC unroll 2
      for (std::size_t i = 0; i < 2; ++i) {
#pragma GCC unroll 4
        for (std::size_t r = 0; r < Rows; ++r) {
          const std::int8_t* values = in[r * stride].values + (k + i) * quad;
          if constexpr (Blocks::biased) {
            runs[r] = Isa::add_to_run(runs[r], weights[i], values);
          } else {
            sums[r] = Isa::dot_signed(sums[r], weights[i], values, blocks.scales());
          }
        }
      }
    }
    if constexpr (Blocks::biased) {
#pragma GCC unroll 4
      for (std::size_t r = 0; r < Rows; ++r) {
        sums[r] = Isa::add(sums[r], Isa::end_run(runs[r], blocks.scales()));
      }
    }
  }
}

/// Adds `groups` blocks to the totals of `Rows` rows: one fused multiply-add a group, in order.
template <class Isa, std::size_t Rows, class Blocks>
[[gnu::noinline]] void multiply_rows(Blocks blocks, std::size_t groups, const ActivationGroup* in,
                                     std::size_t stride, typename Isa::Floats* __restrict totals) {
  for (std::size_t g = 0; g < groups; ++g, ++in, blocks.advance()) {
    typename Isa::Ints sums[Rows] = {};
    multiply_block<Isa, Rows>(blocks, in, stride, sums);
#pragma GCC unroll 4
    for (std::size_t r = 0; r < Rows; ++r) {
      totals[r] = Isa::fma(Isa::to_floats(sums[r]), Isa::splat(in[r * stride].scale), totals[r]);
    }
  }
}

/// The same for any number of rows, at most `Rows` at a time.
template <class Isa, std::size_t Rows, class Blocks>
void multiply_all_rows(const Blocks& blocks, std::size_t groups, const ActivationGroup* in,
                       std::size_t stride, std::size_t rows, typename Isa::Floats* totals) {
  for (; rows >= Rows; rows -= Rows, in += Rows * stride, totals += Rows) {
    multiply_rows<Isa, Rows>(blocks, groups, in, stride, totals);
  }
  if constexpr (Rows > 1)
    multiply_all_rows<Isa, Rows - 1>(blocks, groups, in, stride, rows, totals);
}

template <class Isa, int Bits>
void multiply_through_panel(StoredBlocks<Isa, Bits> stored, std::size_t groups,
                            const ActivationGroup* in, std::size_t rows,
                            typename Isa::Floats* totals) {
  constexpr std::size_t panel_groups = 16;
  UnpackedBlock<Isa> panel[panel_groups];
  for (std::size_t first = 0; first < groups; first += panel_groups) {
    const std::size_t count = groups - first < panel_groups ? groups - first : panel_groups;
    for (std::size_t g = 0; g < count; ++g, stored.advance()) {
      for (std::size_t k = 0; k < quads_per_group; k += 2) stored.read(k, panel[g].pairs[k / 2]);
      panel[g].scales = stored.scales();
    }
    multiply_all_rows<Isa, Isa::panel_rows>(PanelBlocks<Isa, (Bits < 8)>{panel}, count, in + first,
                                            groups, rows, totals);
  }
}

/// Applies the row scales and the bias to one tile's totals, and stores them.
template <class Isa>
void finish_tile(const MatmulTask& task, std::size_t tile, const typename Isa::Floats* totals,
                 std::size_t rows, float* out) {
  using Row = Elementwise<Isa>;
  const Matrix& matrix = *task.weights;
  const std::size_t outputs = matrix.rows - tile * lanes;
  const auto scales = Isa::load(matrix.row_scales + tile * lanes);
  for (std::size_t r = 0; r < rows; ++r, out += task.out_stride) {
    auto result = totals[r] * scales;
    if (matrix.bias != nullptr)
      result = result + Row::load_up_to(matrix.bias + tile * lanes, outputs);
    if (task.accumulate) result = Row::load_up_to(out, outputs) + result;
    Row::store_up_to(out, outputs, result);
  }
}

template <class Isa, int Bits>
void matmul_at(const MatmulTask& task) {
  // This many rows of activations stay in L2 while the tiles pass by.
  constexpr std::size_t band = 128;
  const std::size_t groups = (task.weights->columns + group_size - 1) / group_size;
  typename Isa::Floats totals[band];
  for (std::size_t first = 0; first < task.rows; first += band) {
    const std::size_t rows = task.rows - first < band ? task.rows - first : band;
    const ActivationGroup* in = task.in + first * groups;
    for (std::size_t t = 0; t < task.tiles; ++t) {
      const std::size_t tile = task.first_tile + t;
      const StoredBlocks<Isa, Bits> stored(*task.weights, tile * groups);
      float* out = task.out + first * task.out_stride + t * lanes;
      // `finish_tile` would otherwise wait for these: one is in memory, one in another core.
      __builtin_prefetch(task.weights->row_scales + tile * lanes);
      __builtin_prefetch(out, 1);
      for (std::size_t r = 0; r < rows; ++r) totals[r] = Isa::splat(0);
      // Unpacking a tile twice, the second time from cache, still beats making a panel.
      if (rows <= 2 * Isa::direct_rows) {
        multiply_all_rows<Isa, Isa::direct_rows>(stored, groups, in, groups, rows, totals);
      } else {
        multiply_through_panel(stored, groups, in, rows, totals);
      }
      finish_tile<Isa>(task, tile, totals, rows, out);
    }
  }
}

template <class Isa>
void matmul(const MatmulTask& task) {
  switch (task.weights->format) {
    case WeightFormat::int4: return matmul_at<Isa, 4>(task);
    case WeightFormat::int6: return matmul_at<Isa, 6>(task);
    default: return matmul_at<Isa, 8>(task);
  }
}

}  // namespace drywood::kernels
