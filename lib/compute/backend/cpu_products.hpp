// Cuts the product of a quantized matrix into bands of rows and ranges of tiles, for one kernel
// set.
#pragma once

#include "backend/low_rank.hpp"
#include "backend/ranges.hpp"
#include "kernels/kernels.hpp"

namespace drywood {

class CpuProducts {
 public:
  using ActivationGroup = kernels::ActivationGroup;
  using MatmulTask = kernels::MatmulTask;

  CpuProducts(const kernels::KernelSet& kernels, Executor& executor)
      : kernels_(kernels), executor_(executor) {}

  /// A band's quantized input should take at most half of L2, but a band that is too low spends
  /// its time on unpacking weights.
  Bands bands_for(const Matrix& matrix, std::size_t rows) const {
    const std::size_t row_bytes =
        ceil_div(matrix.columns, codec::group_size) * sizeof(ActivationGroup);
    const std::size_t most =
        std::clamp<std::size_t>(cpu_features().l2_bytes / 2 / row_bytes, 64, 128);
    const std::size_t even = ceil_div(rows, std::max<std::size_t>(ceil_div(rows, most), 1));
    return {rows, round_up(std::max<std::size_t>(even, 1), kernels_.panel_rows)};
  }

  /// Some rows of `in` times some tiles, whose outputs go to their places in `out`.
  static MatmulTask task_for(const Matrix& matrix, const ActivationGroup* in, Range rows,
                             Range tiles, float* out, bool accumulate = false) {
    return {&matrix,      tiles.first,
            tiles.size(), in + rows.first * ceil_div(matrix.columns, codec::group_size),
            rows.size(),  out + rows.first * matrix.rows + tiles.first * codec::lanes,
            matrix.rows,  accumulate};
  }

  /// One or two tasks over `rows`, and what adapters add to them.
  void matmul(Range rows, const MatmulTask& task, const MatmulTask* other,
              const LowRankUpdates* updates) const {
    updates == nullptr ? kernels_.matmul(task, other)
                       : adapted_matmul(kernels_, *updates, rows.first, task, other);
  }

  /// Calls `body(rows, tiles, other_tiles)` over the whole product of `matrix`.
  template <class Body>
  void for_tiles(const Matrix& matrix, Bands bands, const Body& body) const {
    const bool paired = bands.rows <= kernels::paired_rows;
    const std::size_t unit = paired ? 1 : 2;  // Some kernels' panels hold two tiles.
    const std::size_t tiles = ceil_div(matrix.rows, codec::lanes);
    const auto tiles_of = [&](Range units) {
      return Range{std::min(tiles, units.first * unit), std::min(tiles, units.end * unit)};
    };
    for_blocks(executor_, bands, ceil_div(tiles, unit), paired,
               [&](Range rows, Range range, Range other, std::size_t /*worker*/) {
                 body(rows, tiles_of(range), tiles_of(other));
               });
  }

  void multiply_tiles(const Matrix& matrix, const ActivationGroup* in, Range rows, Range tiles,
                      Range other, float* out, bool accumulate,
                      const LowRankUpdates* updates) const {
    const MatmulTask second = task_for(matrix, in, rows, other, out, accumulate);
    matmul(rows, task_for(matrix, in, rows, tiles, out, accumulate),
           other.size() > 0 ? &second : nullptr, updates);
  }

  void multiply(const Matrix& matrix, const ActivationGroup* in, std::size_t rows, float* out,
                bool accumulate, const LowRankUpdates* updates) const {
    shrink_low_rank(kernels_, executor_, updates, {&matrix}, in);
    for_tiles(matrix, bands_for(matrix, rows), [&](Range band, Range tiles, Range other) {
      multiply_tiles(matrix, in, band, tiles, other, out, accumulate, updates);
    });
  }

 private:
  const kernels::KernelSet& kernels_;
  Executor& executor_;
};

}  // namespace drywood
