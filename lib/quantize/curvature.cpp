#include "quantize/curvature.hpp"

#include <algorithm>
#include <numeric>

#include "base/thread_pool.hpp"

namespace drywood {
namespace {

using codec::group_size;
using StridedGroup = Eigen::Map<Eigen::Matrix<float, group_size, group_size, Eigen::RowMajor>, 0,
                                Eigen::OuterStride<>>;

StridedGroup group_square_at(Grid& grid, std::size_t at) {
  return StridedGroup(grid[at] + at, Eigen::OuterStride<>(static_cast<Eigen::Index>(grid.columns)));
}

Grid to_grid(const GroupSquare& square) {
  Grid grid(group_size, group_size);
  group_square_at(grid, 0) = square.cast<float>();
  return grid;
}

}  // namespace

Curvature::Curvature(const Grid& squares, float ridge, std::span<const float> energies,
                     Executor& executor)
    : diagonal_(squares.rows), groups_(ceil_div(squares.rows, group_size)) {
  std::vector<double> harm(groups_.size());
  for (std::size_t c = 0; c < columns(); ++c) {
    diagonal_[c] = squares[c][c];
    if (!std::isfinite(diagonal_[c])) {
      fail(ErrorCode::corrupt, "the model's activations are not finite. Check its weights");
    }
    harm[c / group_size] += std::sqrt(double{diagonal_[c]} * energies[c]);
  }
  std::iota(groups_.begin(), groups_.end(), 0);
  std::ranges::stable_sort(groups_, {}, [&](std::size_t group) { return harm[group]; });
  // Only rounding errors can make the first try fail.
  for (const float more : {0.0F, 1.0F, 100.0F}) {
    if (factor(squares, ridge + more, executor)) return;
  }
  fail(ErrorCode::corrupt, "the model's activations are too large to calibrate. Check its weights");
}

/// First H = Rᵀ R, a band of rows at a time; then each band is divided by its diagonal block.
bool Curvature::factor(const Grid& squares, float ridge, Executor& executor) {
  const std::size_t size = places() * group_size;
  const auto column_at = [&](std::size_t i) {
    return groups_[i / group_size] * group_size + i % group_size;
  };
  // The median, because the first position's huge activations own the mean.
  const float usual =
      std::max({median_diagonal(squares), 1e-9F * std::ranges::max(diagonal_), 1e-20F});
  upper_ = Grid(size, size);
  parallel_for(executor, size, [&](std::size_t i, std::size_t) {
    const std::size_t a = column_at(i);
    for (std::size_t j = i / group_size * group_size; a < columns() && j < size; ++j) {
      const std::size_t b = column_at(j);
      if (b < columns()) upper_[i][j] = squares[a][b];
    }
    upper_[i][i] += ridge * (usual + 0.1F * upper_[i][i]);
  });

  blocks_.clear();
  inverses_.clear();
  std::vector<Grid> root_inverses;
  Grid band(group_size, size);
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
    const Eigen::LLT<GroupSquare> root(group_square_at(upper_, at).cast<double>());
    const GroupSquare inverse = root.matrixL().solve(GroupSquare::Identity());
    if (root.info() != Eigen::Success || !inverse.allFinite()) return false;
    blocks_.emplace_back(root.reconstructedMatrix());
    inverses_.push_back(to_grid(inverse.transpose() * inverse));
    root_inverses.push_back(to_grid(inverse));
    multiply_band(root_inverses.back().view(), at);
  }
  for (std::size_t place = 0; place < places(); ++place) {
    multiply_band(transpose(root_inverses[place].view()), place * group_size);
  }
  return true;
}

DenseView Curvature::feedback(std::size_t place) const {
  const std::size_t next = (place + 1) * group_size;
  return transpose(upper_.block(place * group_size, next, group_size, upper_.columns - next));
}

Grid Curvature::in_places(const Grid& grid, std::size_t first, std::size_t rows) const {
  Grid placed(rows, places() * group_size);
  for (std::size_t r = 0; r < rows; ++r) {
    for (std::size_t place = 0; place < places(); ++place) {
      const std::size_t column = groups_[place] * group_size;
      std::copy_n(grid[first + r] + column, std::min(group_size, columns() - column),
                  placed[r] + place * group_size);
    }
  }
  return placed;
}

void Curvature::add_solution(const Grid& pull, float share, Grid& weights,
                             Executor& executor) const {
  constexpr std::size_t band = 96;
  const std::size_t size = upper_.columns;
  parallel_try(executor, ceil_div(pull.rows, band), [&](std::size_t task, std::size_t) {
    const std::size_t first = task * band;
    const std::size_t rows = std::min(band, pull.rows - first);
    Grid middle = in_places(pull, first, rows);  // Becomes pull L⁻ᵀ.
    for (std::size_t at = group_size; at < size; at += group_size) {
      multiply_dense({middle.block(0, 0, rows, at), upper_.block(0, at, at, group_size),
                      middle[0] + at, size, true, -1});
    }
    Grid solution(rows, size);
    for (std::size_t place = places(); place-- > 0;) {
      const std::size_t at = place * group_size;
      const std::size_t next = at + group_size;
      multiply_dense(
          {middle.block(0, at, rows, group_size), inverses_[place].view(), solution[0] + at, size});
      if (next < size) {
        multiply_dense({solution.block(0, next, rows, size - next), feedback(place),
                        solution[0] + at, size, true, -1});
      }
      const std::size_t column = groups_[place] * group_size;
      for (std::size_t r = 0; r < rows; ++r) {
        for (std::size_t c = 0; c < std::min(group_size, columns() - column); ++c) {
          weights[first + r][column + c] += share * solution[r][at + c];
        }
      }
    }
  });
}

}  // namespace drywood
