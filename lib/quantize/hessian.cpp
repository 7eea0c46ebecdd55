#include "quantize/hessian.hpp"

#include <algorithm>
#include <numeric>

#include "base/thread_pool.hpp"

namespace drywood {
namespace {

using codec::group_size;
using StridedGroup = Eigen::Map<Eigen::Matrix<float, group_size, group_size, Eigen::RowMajor>, 0,
                                Eigen::OuterStride<>>;

StridedGroup diagonal_block(FloatMatrix& matrix, std::size_t at) {
  return StridedGroup(matrix[at] + at,
                      Eigen::OuterStride<>(static_cast<Eigen::Index>(matrix.columns)));
}

FloatMatrix to_floats(const GroupMatrix& square) {
  FloatMatrix matrix(group_size, group_size);
  diagonal_block(matrix, 0) = square.cast<float>();
  return matrix;
}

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

/// Computes the Cholesky factor, H = Rᵀ R, a band of rows at a time. Dividing each band by its
/// diagonal block then gives Lᵀ.
bool Hessian::factorize(const FloatMatrix& sums, float damping, Executor& executor) {
  const std::size_t size = slots() * group_size;
  const auto column_at = [&](std::size_t i) {
    return groups_[i / group_size] * group_size + i % group_size;
  };
  // This is the median, because the huge activations of the first position dominate the mean.
  const float typical =
      std::max({median_diagonal(sums), 1e-9F * std::ranges::max(diagonal_), 1e-20F});
  upper_ = FloatMatrix(size, size);
  parallel_for(executor, size, [&](std::size_t i, std::size_t) {
    const std::size_t a = column_at(i);
    for (std::size_t j = i / group_size * group_size; a < columns() && j < size; ++j) {
      const std::size_t b = column_at(j);
      if (b < columns()) upper_[i][j] = sums[a][b];
    }
    upper_[i][i] += damping * (typical + 0.1F * upper_[i][i]);
  });

  blocks_.clear();
  inverses_.clear();
  std::vector<FloatMatrix> root_inverses;
  FloatMatrix band(group_size, size);
  const auto multiply_band = [&](const DenseView& left, std::size_t at) {
    const std::size_t next = at + group_size;
    if (next == size) return;
    for (std::size_t r = 0; r < group_size; ++r) {
      std::copy_n(upper_[at + r] + next, size - next, band[r]);
    }
    multiply_dense({left, band.block(0, 0, group_size, size - next), upper_[at] + next, size});
  };
  for (std::size_t at = 0; at < size; at += group_size) {
    if (at > 0) {
      multiply_dense({transpose(upper_.block(0, at, at, group_size)),
                      upper_.block(0, at, at, size - at), upper_[at] + at, size, true, -1},
                     executor);
    }
    const Eigen::LLT<GroupMatrix> root(diagonal_block(upper_, at).cast<double>());
    const GroupMatrix inverse = root.matrixL().solve(GroupMatrix::Identity());
    if (root.info() != Eigen::Success || !inverse.allFinite()) return false;
    blocks_.emplace_back(root.reconstructedMatrix());
    inverses_.push_back(to_floats(inverse.transpose() * inverse));
    root_inverses.push_back(to_floats(inverse));
    multiply_band(root_inverses.back().view(), at);
  }
  for (std::size_t slot = 0; slot < slots(); ++slot) {
    multiply_band(transpose(root_inverses[slot].view()), slot * group_size);
  }
  return true;
}

DenseView Hessian::feedback(std::size_t slot) const {
  const std::size_t next = (slot + 1) * group_size;
  return transpose(upper_.block(slot * group_size, next, group_size, upper_.columns - next));
}

FloatMatrix Hessian::permute(const FloatMatrix& matrix, std::size_t first, std::size_t rows) const {
  FloatMatrix permuted(rows, slots() * group_size);
  for (std::size_t r = 0; r < rows; ++r) {
    for (std::size_t slot = 0; slot < slots(); ++slot) {
      const std::size_t column = groups_[slot] * group_size;
      std::copy_n(matrix[first + r] + column, std::min(group_size, columns() - column),
                  permuted[r] + slot * group_size);
    }
  }
  return permuted;
}

void Hessian::add_solution(const FloatMatrix& right, float factor, FloatMatrix& weights,
                           Executor& executor) const {
  constexpr std::size_t band = 96;
  const std::size_t size = upper_.columns;
  parallel_try(executor, ceil_div(right.rows, band), [&](std::size_t task, std::size_t) {
    const std::size_t first = task * band;
    const std::size_t rows = std::min(band, right.rows - first);
    FloatMatrix middle = permute(right, first, rows);  // Becomes right L⁻ᵀ.
    for (std::size_t at = group_size; at < size; at += group_size) {
      multiply_dense({middle.block(0, 0, rows, at), upper_.block(0, at, at, group_size),
                      middle[0] + at, size, true, -1});
    }
    FloatMatrix solution(rows, size);
    for (std::size_t slot = slots(); slot-- > 0;) {
      const std::size_t at = slot * group_size;
      const std::size_t next = at + group_size;
      multiply_dense(
          {middle.block(0, at, rows, group_size), inverses_[slot].view(), solution[0] + at, size});
      if (next < size) {
        multiply_dense({solution.block(0, next, rows, size - next), feedback(slot),
                        solution[0] + at, size, true, -1});
      }
      const std::size_t column = groups_[slot] * group_size;
      for (std::size_t r = 0; r < rows; ++r) {
        for (std::size_t c = 0; c < std::min(group_size, columns() - column); ++c) {
          weights[first + r][column + c] += factor * solution[r][at + c];
        }
      }
    }
  });
}

}  // namespace drywood
