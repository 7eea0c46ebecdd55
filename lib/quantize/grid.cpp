#include "quantize/grid.hpp"

#include <algorithm>

#include "base/thread_pool.hpp"

namespace drywood {

Grid pick_rows(const Grid& grid, std::span<const std::size_t> rows) {
  Grid picked(rows.size(), grid.columns);
  for (std::size_t r = 0; r < rows.size(); ++r) std::copy_n(grid[rows[r]], grid.columns, picked[r]);
  return picked;
}

Grid pick_columns(const Grid& grid, std::span<const std::size_t> columns) {
  Grid picked(grid.rows, columns.size());
  for (std::size_t r = 0; r < grid.rows; ++r) {
    for (std::size_t c = 0; c < columns.size(); ++c) picked[r][c] = grid[r][columns[c]];
  }
  return picked;
}

void add_outer_squares(const DenseView& inputs, Grid& sum, Executor& executor) {
  constexpr std::size_t band = 192;
  const std::size_t bands = ceil_div(sum.rows, band);
  parallel_try(executor, bands, [&](std::size_t task, std::size_t) {
    const std::size_t first = (bands - 1 - task) * band;  // The longest first.
    const std::size_t end = std::min(first + band, sum.rows);
    multiply_dense(
        {.left = transpose({inputs.data + first, inputs.rows, end - first, inputs.stride}),
         .right = {inputs.data, inputs.rows, end, inputs.stride},
         .out = sum[first],
         .out_stride = sum.columns,
         .accumulate = true});
  });
}

void mirror(Grid& square) {
  constexpr std::size_t band = 16;  // A cache line of each row that is written.
  for (std::size_t first = 0; first < square.rows; first += band) {
    const std::size_t end = std::min(first + band, square.rows);
    for (std::size_t c = 0; c < end; ++c) {
      for (std::size_t r = std::max(first, c); r < end; ++r) square[c][r] = square[r][c];
    }
  }
}

float median_diagonal(const Grid& square) {
  std::vector<float> values(square.rows);
  for (std::size_t c = 0; c < values.size(); ++c) values[c] = square[c][c];
  const auto middle = values.begin() + static_cast<std::ptrdiff_t>(values.size() / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace drywood
