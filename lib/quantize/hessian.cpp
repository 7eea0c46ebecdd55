#include "quantize/hessian.hpp"

#include <algorithm>
#include <numeric>

#include "base/thread_pool.hpp"

namespace drywood {
namespace {

using codec::group_size;

/// Rows whose distance is a power of two would compete for a few sets of the cache.
constexpr std::size_t row_padding = codec::lanes;

}  // namespace

Hessian::Hessian(const FloatMatrix& sums, float damping, std::span<const float> energies,
                 Executor& executor)
    : diagonal_(sums.rows), groups_(ceil_div(sums.rows, group_size)) {
  std::vector<double> importance(groups_.size());
  for (std::size_t c = 0; c < columns(); ++c) {
    diagonal_[c] = sums[c][c];
    if (!std::isfinite(diagonal_[c])) {
      fail(ErrorCode::corrupt, "the model's activations are not finite. Check its weights");
    }
    importance[c / group_size] += std::sqrt(double{diagonal_[c]} * energies[c]);
  }
  std::iota(groups_.begin(), groups_.end(), 0);
  std::ranges::stable_sort(groups_, {}, [&](std::size_t group) { return importance[group]; });
  // H is positive semidefinite, so only rounding errors can make the first try fail.
  for (const float more : {0.0F, 1.0F, 100.0F}) {
    if (factorize(sums, damping + more, executor)) return;
  }
  fail(ErrorCode::corrupt, "the model's activations are too large to calibrate. Check its weights");
}

/// Computes the Cholesky factor, H = Rᵀ R. Dividing each band of rows by its diagonal block then
/// gives Lᵀ.
bool Hessian::factorize(const FloatMatrix& sums, float damping, Executor& executor) {
  const std::size_t size = slots() * group_size;
  const auto column_at = [&](std::size_t i) {
    return groups_[i / group_size] * group_size + i % group_size;
  };
  // This is the median, because the huge activations of the first position dominate the mean.
  const float typical =
      std::max({median_of(diagonal_), 1e-9F * std::ranges::max(diagonal_), 1e-20F});
  upper_ = FloatMatrix(size, size + row_padding);
  parallel_for(executor, size, [&](std::size_t i, std::size_t) {
    const std::size_t a = column_at(i);
    for (std::size_t j = i / group_size * group_size; a < columns() && j < size; ++j) {
      const std::size_t b = column_at(j);
      if (b < columns()) upper_[i][j] = sums[a][b];
    }
    upper_[i][i] += damping * (typical + 0.1F * upper_[i][i]);
  });

  if (!factorize_cholesky(upper_, executor)) return false;

  blocks_.resize(slots());
  inverses_.resize(slots());
  parallel_try(executor, slots(), [&](std::size_t slot, std::size_t) {
    const std::size_t at = slot * group_size;
    const std::size_t next = at + group_size;
    GroupMatrix root{};
    FloatMatrix band(group_size, size - next);
    for (std::size_t r = 0; r < group_size; ++r) {
      for (std::size_t c = r; c < group_size; ++c) root[r][c] = upper_[at + r][at + c];
      std::copy_n(upper_[at + r] + next, band.columns, band[r]);
    }
    const GroupMatrix inverse = invert_upper(root);
    blocks_[slot] = transposed(root) * root;
    inverses_[slot] = to_floats(inverse * transposed(inverse));
    tune::multiply({to_floats(inverse).view(), band.view(), upper_[at] + next, upper_.columns});
  });
  return true;
}

DenseView Hessian::feedback(std::size_t slot) const {
  const std::size_t next = (slot + 1) * group_size;
  return transpose(upper_.block(slot * group_size, next, group_size, upper_.rows - next));
}

FloatMatrix Hessian::permute(const FloatMatrix& matrix, std::span<const std::size_t> rows) const {
  FloatMatrix permuted(rows.size(), upper_.columns);
  for (std::size_t r = 0; r < rows.size(); ++r) {
    for (std::size_t slot = 0; slot < slots(); ++slot) {
      const std::size_t column = groups_[slot] * group_size;
      std::copy_n(matrix[rows[r]] + column, std::min(group_size, columns() - column),
                  permuted[r] + slot * group_size);
    }
  }
  return permuted;
}

void Hessian::add_solution(const FloatMatrix& right, float factor, FloatMatrix& weights,
                           Executor& executor) const {
  constexpr std::size_t band = 192;
  const std::size_t size = upper_.rows;
  const std::size_t stride = upper_.columns;
  parallel_try(executor, ceil_div(right.rows, band), [&](std::size_t task, std::size_t) {
    const std::size_t first = task * band;
    const std::size_t rows = std::min(band, right.rows - first);
    std::vector<std::size_t> indices(rows);
    std::iota(indices.begin(), indices.end(), first);
    FloatMatrix middle = permute(right, indices);  // Becomes right L⁻ᵀ.
    for (std::size_t at = group_size; at < size; at += group_size) {
      tune::multiply({middle.block(0, 0, rows, at), upper_.block(0, at, at, group_size),
                      middle[0] + at, stride, true, -1});
    }
    FloatMatrix solution(rows, stride);
    for (std::size_t slot = slots(); slot-- > 0;) {
      const std::size_t at = slot * group_size;
      const std::size_t next = at + group_size;
      tune::multiply({middle.block(0, at, rows, group_size), inverses_[slot].view(),
                      solution[0] + at, stride});
      tune::multiply({solution.block(0, next, rows, size - next), feedback(slot), solution[0] + at,
                      stride, true, -1});
      const std::size_t column = groups_[slot] * group_size;
      for (std::size_t r = 0; r < rows; ++r) {
        for (std::size_t c = 0; c < std::min(group_size, columns() - column); ++c) {
          weights[first + r][column + c] += factor * solution[r][at + c];
        }
      }
    }
  });
}

FloatMatrix damped_inverse(const FloatMatrix& sums, float damping, Executor& executor) {
  FloatMatrix identity(sums.rows, sums.rows);
  for (std::size_t c = 0; c < sums.rows; ++c) identity[c][c] = 1;
  FloatMatrix inverse(sums.rows, sums.rows);
  Hessian(sums, damping, std::vector<float>(sums.rows, 1), executor)
      .add_solution(identity, 1, inverse, executor);
  return inverse;
}

}  // namespace drywood
