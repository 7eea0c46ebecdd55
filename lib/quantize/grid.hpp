// Float matrices in memory, for calibration.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backend/float_ops.hpp"
#include "base/checked.hpp"

namespace drywood {

using kernels::DenseView;

inline DenseView transpose(const DenseView& view) {
  return {view.data, view.columns, view.rows, view.stride, !view.transposed};
}

/// Packed rows, zero at first.
struct Grid {
  Grid() = default;
  Grid(std::size_t height, std::size_t width)
      : rows(height), columns(width), values(checked_mul(height, width)) {}

  float* operator[](std::size_t row) { return values.data() + row * columns; }
  const float* operator[](std::size_t row) const { return values.data() + row * columns; }

  DenseView view() const { return block(0, 0, rows, columns); }
  DenseView block(std::size_t row, std::size_t column, std::size_t height,
                  std::size_t width) const {
    return {(*this)[row] + column, height, width, columns};
  }

  /// As the weights of a linear layer.
  Matrix matrix(const float* bias = nullptr) const {
    return {.rows = rows,
            .columns = columns,
            .data = reinterpret_cast<const std::byte*>(values.data()),
            .bias = bias};
  }

  std::size_t rows = 0;
  std::size_t columns = 0;
  std::vector<float> values;
};

Grid pick_rows(const Grid& grid, std::span<const std::size_t> rows);
Grid pick_columns(const Grid& grid, std::span<const std::size_t> columns);

/// Adds the sum of x xᵀ over the rows x of `inputs` to the lower triangle of `sum`.
void add_outer_squares(const DenseView& inputs, Grid& sum, Executor& executor);
/// Copies the lower triangle to the upper.
void mirror(Grid& square);
float median_diagonal(const Grid& square);

}  // namespace drywood
