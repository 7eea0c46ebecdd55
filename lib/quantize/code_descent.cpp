#include "quantize/code_descent.hpp"

#include <algorithm>

#include "tune/row_math.hpp"

namespace drywood {

using codec::group_size;

// H is U D Uᵀ, where U is the Hessian's L with each band of rows taken to stored values.
CodeDescent::CodeDescent(const Hessian& hessian, const Conditioning& conditioning,
                         const kernels::RoundingGrid& grid, Executor& executor)
    : conditioning_(conditioning),
      grid_(grid),
      curvature_(hessian.slots() * group_size, hessian.slots() * group_size) {
  const std::size_t size = curvature_.rows;
  for (std::size_t slot = 0; slot < hessian.slots(); ++slot) {
    const std::size_t at = slot * group_size;
    const DenseView below = hessian.feedback(slot);
    FloatMatrix factor(size - at, group_size);  // This slot's columns of U, without their zeros.
    std::ranges::copy(conditioning.groups[slot].from_stored.values, factor[0]);
    const DenseView across = transpose(below);
    for (std::size_t later = slot + 1; later < hessian.slots(); ++later) {
      const std::size_t row = (later - slot) * group_size;
      const DenseView part{across.data + row - group_size, group_size, group_size, across.stride};
      tune::multiply({conditioning.groups[later].from_stored.view(), transpose(part), factor[row],
                      group_size});
    }
    FloatMatrix weighted(factor.rows, group_size);
    tune::multiply({factor.view(), to_floats(hessian.block(slot)).view(), weighted[0], group_size});
    tune::multiply({weighted.view(), transpose(factor.view()), curvature_[at] + at, size, true},
                   executor);
  }
}

/// At an end of the grid, it is the integer itself.
float CodeDescent::neighbour(float integer, bool above) const {
  if (grid_.size == 0)
    return std::clamp(integer + (above ? 1.0F : -1.0F), grid_.lowest, grid_.highest);
  const auto values = std::span(grid_.values).first(grid_.size);
  if (above) return *std::min(std::ranges::upper_bound(values, integer), values.end() - 1);
  return *(std::max(std::ranges::lower_bound(values, integer), values.begin() + 1) - 1);
}

double CodeDescent::improve(const FloatMatrix& errors, const FloatMatrix& row_curvature,
                            RoundedBlock& block) const {
  constexpr int passes = 2;
  const std::size_t rows = errors.rows;
  const std::size_t size = curvature_.rows;
  FloatMatrix stored(rows, size);
  for (std::size_t at = 0; at < size; at += group_size) {
    tune::multiply({errors.block(0, at, rows, group_size),
                    conditioning_.groups[at / group_size].to_stored.view(), stored[0] + at, size});
  }
  FloatMatrix pulls(rows, size);  // E H, which is kept up to date.
  tune::multiply({stored.view(), curvature_.view(), pulls[0], size});

  double gain = 0;
  std::vector<float> slopes(size);  // One row of G E H.
  for (std::size_t step = 0; step < passes * rows; ++step) {
    const std::size_t r = step % rows;
    const float weight = row_curvature[r][r];
    tune::multiply({row_curvature.block(r, 0, 1, rows), pulls.view(), slopes.data(), size});
    for (std::size_t c = 0; c < size; ++c) {
      const float scale = block.group_scales[r][c / group_size] * block.row_scales[r];
      const float integer = neighbour(block.integers[r][c], slopes[c] * scale > 0);
      const float move = (integer - block.integers[r][c]) * scale;
      const float saved = move * (2 * slopes[c] - move * weight * curvature_[c][c]);
      if (!(saved > 0)) continue;
      gain += saved;
      block.integers[r][c] = integer;
      tune::add_multiple(-move * weight, curvature_[c], size, slopes.data());
      tune::add_multiple(-move, curvature_[c], size, pulls[r]);
    }
  }
  return gain;
}

}  // namespace drywood
