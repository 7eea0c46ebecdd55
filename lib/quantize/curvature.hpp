// What an error in a row of weights costs: e H eᵀ, where H is the sum of x xᵀ over the inputs x.
#pragma once

#include <span>
#include <vector>

#include "codec/constants.hpp"
#include "quantize/eigen.hpp"
#include "quantize/grid.hpp"

namespace drywood {

using GroupSquare = Eigen::Matrix<double, codec::group_size, codec::group_size>;

/// H with a ridge, factored as L D Lᵀ in blocks of one group, with identities on L's diagonal.
/// Groups stand in places. Rounding goes from the last place to the first, and the groups still to
/// come make up for each error, so that the one in place p costs only e D(p) eᵀ.
class Curvature {
 public:
  /// `squares` is H, and `ridge` a share of its usual diagonal. `energies` has the mean square of
  /// each column of the weights: the groups that can do most harm are rounded first.
  Curvature(const Grid& squares, float ridge, std::span<const float> energies, Executor& executor);

  std::size_t columns() const noexcept { return diagonal_.size(); }
  std::size_t places() const noexcept { return groups_.size(); }
  std::size_t group_in(std::size_t place) const noexcept { return groups_[place]; }
  /// H's, without the ridge.
  std::span<const float> diagonal() const noexcept { return diagonal_; }
  const GroupSquare& block(std::size_t place) const noexcept { return blocks_[place]; }
  /// L below a place's block: it takes the errors in all later places to a shift of this one.
  DenseView feedback(std::size_t place) const;

  /// Some rows with their groups in place order, padded to whole groups.
  Grid in_places(const Grid& grid, std::size_t first, std::size_t rows) const;

  /// Adds `share` of pull H⁻¹ to `weights`.
  void add_solution(const Grid& pull, float share, Grid& weights, Executor& executor) const;

 private:
  bool factor(const Grid& squares, float ridge, Executor& executor);

  std::vector<float> diagonal_;
  std::vector<std::size_t> groups_;
  std::vector<GroupSquare> blocks_;
  std::vector<Grid> inverses_;  ///< Of the blocks.
  Grid upper_;                  ///< Lᵀ.
};

}  // namespace drywood
