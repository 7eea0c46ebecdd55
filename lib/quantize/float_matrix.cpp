#include "quantize/float_matrix.hpp"

#include <algorithm>

#include "base/thread_pool.hpp"

namespace drywood {

FloatMatrix pick_rows(const FloatMatrix& matrix, std::span<const std::size_t> rows) {
  FloatMatrix picked(rows.size(), matrix.columns);
  for (std::size_t r = 0; r < rows.size(); ++r)
    std::copy_n(matrix[rows[r]], matrix.columns, picked[r]);
  return picked;
}

FloatMatrix pick_columns(const FloatMatrix& matrix, std::span<const std::size_t> columns) {
  FloatMatrix picked(matrix.rows, columns.size());
  for (std::size_t r = 0; r < matrix.rows; ++r) {
    for (std::size_t c = 0; c < columns.size(); ++c) picked[r][c] = matrix[r][columns[c]];
  }
  return picked;
}

void add_gram_matrix(const DenseView& inputs, FloatMatrix& sum, Executor& executor) {
  constexpr std::size_t band = 192;
  const std::size_t bands = ceil_div(sum.rows, band);
  parallel_try(executor, bands, [&](std::size_t task, std::size_t) {
    const std::size_t first = (bands - 1 - task) * band;  // The longest bands go first.
    const std::size_t end = std::min(first + band, sum.rows);
    multiply_dense(
        {.left = transpose({inputs.data + first, inputs.rows, end - first, inputs.stride}),
         .right = {inputs.data, inputs.rows, end, inputs.stride},
         .out = sum[first],
         .out_stride = sum.columns,
         .accumulate = true});
  });
}

void symmetrize(FloatMatrix& square) {
  constexpr std::size_t band = 16;  // A band fills one cache line of each row that it writes.
  for (std::size_t first = 0; first < square.rows; first += band) {
    const std::size_t end = std::min(first + band, square.rows);
    for (std::size_t c = 0; c < end; ++c) {
      for (std::size_t r = std::max(first, c); r < end; ++r) square[c][r] = square[r][c];
    }
  }
}

float median_diagonal(const FloatMatrix& square) {
  std::vector<float> values(square.rows);
  for (std::size_t c = 0; c < values.size(); ++c) values[c] = square[c][c];
  const auto middle = values.begin() + static_cast<std::ptrdiff_t>(values.size() / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace drywood
