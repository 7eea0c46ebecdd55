#include "quantize/row_order.hpp"

#include <algorithm>
#include <numeric>

#include "codec/constants.hpp"
#include "quantize/eigen.hpp"

namespace drywood {

RowOrder::RowOrder(const Grid& weights, std::span<const float> prices, const Grid& blocks)
    : block_rows(3 * codec::lanes), rows(weights.rows), costs(prices.begin(), prices.end()) {
  std::iota(rows.begin(), rows.end(), 0);
  if (blocks.rows == 0) return;
  block_rows = blocks.columns;
  // G differs from token to token, so its mean is not followed all the way.
  constexpr float ridge = 0.1F;
  std::vector<float> harm(rows.size());
  for (std::size_t r = 0; r < rows.size(); ++r) {
    harm[r] = prices[r] * std::inner_product(weights[r], weights[r + 1], weights[r], 0.0F);
  }
  carry = Grid(rows.size(), block_rows);
  for (std::size_t first = 0; first < rows.size(); first += block_rows) {
    const auto steps = std::span(rows).subspan(first, std::min(block_rows, rows.size() - first));
    std::ranges::stable_sort(steps, std::greater(), [&](std::size_t r) { return harm[r]; });
    // Cholesky starts with the last step.
    const auto size = static_cast<Eigen::Index>(steps.size());
    const auto step_at = [&](Eigen::Index i) { return static_cast<std::size_t>(size - 1 - i); };
    Eigen::MatrixXd square(size, size);
    for (Eigen::Index j = 0; j < size; ++j) {
      for (Eigen::Index i = 0; i < size; ++i) {
        const auto [low, high] = std::minmax(steps[step_at(i)], steps[step_at(j)]);
        square(i, j) = i == j ? prices[low] : blocks[high][low - first] / (1 + ridge);
      }
    }
    const Eigen::LLT<Eigen::MatrixXd> root(square);
    const Eigen::MatrixXd& lower = root.matrixLLT();
    for (Eigen::Index j = 0; j < size; ++j) {
      costs[first + step_at(j)] = static_cast<float>(lower(j, j) * lower(j, j));
      for (Eigen::Index i = j + 1; i < size; ++i) {
        carry[first + step_at(j)][step_at(i)] = static_cast<float>(lower(i, j) / lower(j, j));
      }
    }
  }
}

}  // namespace drywood
