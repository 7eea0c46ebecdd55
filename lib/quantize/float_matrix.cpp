#include "quantize/float_matrix.hpp"

#include <algorithm>
#include <cmath>

#include "tune/row_math.hpp"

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

bool factorize_cholesky(FloatMatrix& square, Executor& executor) {
  const std::size_t size = square.rows;
  // Subtracts what the finished rows from `from` on contribute to the `count` rows from `at` on.
  const auto update = [&](std::size_t from, std::size_t at, std::size_t count) {
    tune::multiply(
        {transpose(square.block(from, at, at - from, std::min(count, size - at))),
         square.block(from, at, at - from, size - at), square[at] + at, square.columns, true, -1},
        executor);
  };
  // Wide bands read the finished rows seldom, and narrow ones leave little to single rows.
  constexpr std::size_t wide = 128;
  constexpr std::size_t narrow = 16;
  for (std::size_t r = 0; r < size; ++r) {
    if (r % wide == 0) update(0, r, wide);
    if (r % narrow == 0) update(r / wide * wide, r, narrow);
    float* row = square[r] + r;
    for (std::size_t k = r / narrow * narrow; k < r; ++k) {
      tune::add_multiple(-square[k][r], square[k] + r, size - r, row);
    }
    if (!(*row > 0 && std::isfinite(*row))) return false;
    const float inverse = 1 / std::sqrt(*row);
    for (std::size_t c = 0; c < size - r; ++c) row[c] *= inverse;
  }
  return true;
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

float median_of(std::vector<float> values) {
  std::ranges::replace_if(
      values, [](float x) { return std::isnan(x); }, INFINITY);
  const auto middle = values.begin() + static_cast<std::ptrdiff_t>(values.size() / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace drywood
