#include "quantize/conditioning.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/thread_pool.hpp"

namespace drywood {
namespace {

using GroupVector = Eigen::Matrix<double, codec::group_size, 1>;
constexpr Eigen::Index group_width = codec::group_size;

/// Multiplies by the Hadamard matrix from the right.
void turn_columns(GroupSquare& square) {
  for (Eigen::Index width = 1; width < group_width; width *= 2) {
    for (Eigen::Index c = 0; c < group_width; ++c) {
      if ((c & width) != 0) continue;
      const GroupVector a = square.col(c);
      square.col(c) = a + square.col(c + width);
      square.col(c + width) = a - square.col(c + width);
    }
  }
}

/// The cost of errors in stored values, factored. Each pivot is the cheapest column that is left,
/// and is rounded after all those left, since none of them can make up for it.
struct Steps {
  Steps(const GroupSquare& block, const GroupVector& factors) {
    GroupSquare left = factors.asDiagonal() * block * factors.asDiagonal();
    turn_columns(left);
    left.transposeInPlace();
    turn_columns(left);
    std::array<bool, codec::group_size> taken{};
    for (std::size_t step = order.size(); step-- > 0;) {
      Eigen::Index pivot = -1;
      for (Eigen::Index c = 0; c < group_width; ++c) {
        if (!taken[static_cast<std::size_t>(c)] && (pivot < 0 || left(c, c) < left(pivot, pivot))) {
          pivot = c;
        }
      }
      const auto at = static_cast<Eigen::Index>(step);
      taken[static_cast<std::size_t>(pivot)] = true;
      order[step] = static_cast<std::uint8_t>(pivot);
      costs[at] = left(pivot, pivot);
      const GroupVector column = left.col(pivot);
      carry.col(at) = column / costs[at];
      left.noalias() -= column * carry.col(at).transpose();
    }
  }

  std::array<std::uint8_t, codec::group_size> order{};
  GroupVector costs;
  GroupSquare carry;  ///< By column and step.
};

/// Rounding errors are in proportion to the stored values, so a group loses the product of their
/// mean square and the sum of the steps' costs. Large factors shrink the first and raise the
/// second.
GroupVector balance(const GroupSquare& block, const GroupVector& inputs,
                    const GroupVector& energies) {
  // Inputs are rounded too, at a cost that no feedback lowers.
  const GroupVector plain = 0.01 * inputs;
  const GroupVector costs = block.diagonal() + plain;
  GroupVector factors = (energies.array() / costs.array()).sqrt().sqrt();
  for (int round = 0; round < 3; ++round) {
    // The sum of the costs is Σ f² of `costs`, and at the best factors its terms go as w² / f².
    const Steps steps(block, factors);
    GroupSquare spread = steps.carry;
    // Step j's error leaves behind column j of carry⁻ᵀ in the stored values.
    GroupSquare ordered;
    for (Eigen::Index j = 0; j < group_width; ++j) ordered.row(j) = spread.row(steps.order[j]);
    const GroupSquare inverse =
        ordered.triangularView<Eigen::UnitUpper>().solve(GroupSquare::Identity());
    for (Eigen::Index j = 0; j < group_width; ++j) spread.col(steps.order[j]) = inverse.col(j);
    turn_columns(spread);
    const GroupSquare errors = spread * factors.asDiagonal();
    const GroupVector shares =
        (errors.array() * (errors * block).array()).colwise().sum().transpose() / 32;
    const GroupVector own =
        shares.cwiseMax(0.05 * shares.mean()).array() / factors.array().square() + plain.array();
    factors = (factors.array() * (energies.array() / own.array()).sqrt().sqrt()).sqrt();
  }
  // One more factor for the group makes its weights and its inputs equally large.
  const double stored = (energies.array() / factors.array().square()).sum();
  const double read = ((inputs + block.diagonal()).array() * factors.array().square()).sum();
  return factors * std::pow(stored / read, 0.25);
}

}  // namespace

Conditioning::Conditioning(const Curvature& curvature, std::span<const float> energies,
                           Executor& executor)
    : groups(curvature.places()), column_factors(curvature.columns()) {
  const double mean_energy =
      std::accumulate(energies.begin(), energies.end(), 0.0) / static_cast<double>(energies.size());
  parallel_try(executor, groups.size(), [&](std::size_t place, std::size_t) {
    const std::size_t first = curvature.group_in(place) * codec::group_size;
    const std::size_t count = std::min(codec::group_size, curvature.columns() - first);
    GroupVector inputs = GroupVector::Zero();
    GroupVector weights = GroupVector::Constant(1e-3 * mean_energy + 1e-30);
    for (std::size_t c = 0; c < count; ++c) {
      inputs.data()[c] = curvature.diagonal()[first + c];
      weights.data()[c] += energies[first + c];
    }
    const GroupVector factors = balance(curvature.block(place), inputs, weights);
    const Steps steps(curvature.block(place), factors);
    GroupConditioning& group = groups[place];
    group.order = steps.order;
    for (std::size_t j = 0; j < codec::group_size; ++j) {
      group.factors[j] = static_cast<float>(factors.data()[j]);
      group.costs[j] = static_cast<float>(steps.costs.data()[j]);
      for (std::size_t i = 0; i < j; ++i) {
        group.carry[j][i] =
            static_cast<float>(steps.carry(steps.order[i], static_cast<Eigen::Index>(j)));
      }
    }
    std::copy_n(group.factors.begin(), count, &column_factors[first]);
  });
}

}  // namespace drywood
