#include "tune/group_gradient.hpp"

#include <algorithm>

#include "backend/float_ops.hpp"
#include "base/checked.hpp"
#include "base/thread_pool.hpp"
#include "codec/scalar.hpp"
#include "codec/weights.hpp"
#include "tune/row_math.hpp"

namespace drywood::tune {

void GroupGradient::read(const Matrix& matrix, std::size_t rows, const float* in) {
  const std::size_t width = round_up(matrix.columns, codec::group_size);
  rows_ = rows;
  input_.assign(rows * width, 0);
  parallel_for(executor_, rows, [&](std::size_t r, std::size_t /*worker*/) {
    const std::span row(&input_[r * width], width);
    std::copy_n(in + r * matrix.columns, matrix.columns, row.begin());
    if (matrix.column_factors == nullptr) return;
    for (std::size_t c = 0; c < matrix.columns; ++c) row[c] *= matrix.column_factors[c];
    codec::turn_groups(row);
  });
}

void GroupGradient::add(const Matrix& matrix, const float* d_out, float* sums) const {
  constexpr std::size_t band = 96;  // Fixed, so that no sum depends on the number of threads.
  const std::size_t groups = ceil_div(matrix.columns, codec::group_size);
  const std::size_t width = groups * codec::group_size;
  parallel_try(executor_, ceil_div(matrix.rows, band), [&](std::size_t task, std::size_t) {
    const std::size_t first = task * band;
    const std::size_t count = std::min(band, matrix.rows - first);
    std::vector<float> d_weights(count * width);
    multiply_dense({{d_out + first, count, rows_, matrix.rows, true},
                    {input_.data(), rows_, width, width},
                    d_weights.data(),
                    width});
    float* d_group = d_weights.data();
    for (std::size_t row = first; row < first + count; ++row) {
      for (std::size_t group = 0; group < groups; ++group, d_group += codec::group_size) {
        const codec::Levels levels = codec::read_levels(matrix, row, group);
        std::array<float, codec::group_size> weights;
        std::ranges::copy(levels, weights.begin());
        const std::size_t at = codec::group_scale_index(matrix, row, group);
        sums[at] += dot(d_group, weights.data(), weights.size()) * matrix.row_scales[row] *
                    static_cast<float>(matrix.group_scales[at]);
      }
    }
  });
}

void GroupGradient::add_lookup(const Matrix& table, std::size_t row, const float* values,
                               const float* d_values, float* sums) {
  for (std::size_t at = 0; at < table.columns; at += codec::group_size) {
    sums[codec::group_scale_index(table, row, at / codec::group_size)] +=
        dot(values + at, d_values + at, std::min(codec::group_size, table.columns - at));
  }
}

}  // namespace drywood::tune
