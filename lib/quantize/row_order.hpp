// Feedback between rows: an error in one output is partly undone by errors in others.
#pragma once

#include <span>
#include <vector>

#include "quantize/grid.hpp"

namespace drywood {

/// Rows are rounded in steps, in blocks that do not depend on each other.
struct RowOrder {
  /// `prices` and `blocks` are as in `Sensitivity`. Without blocks there is no feedback.
  RowOrder(const Grid& weights, std::span<const float> prices, const Grid& blocks);

  std::size_t block_rows;
  std::vector<std::size_t> rows;  ///< The one that each step rounds.
  /// For each step: the shares of the errors of its block's earlier steps that it adds to its aim.
  /// Empty if there is no feedback.
  Grid carry;
  std::vector<float> costs;  ///< Of the square by which each step misses its aim.
};

}  // namespace drywood
