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
void rotate_columns(GroupMatrix& square) {
  for (Eigen::Index width = 1; width < group_width; width *= 2) {
    for (Eigen::Index c = 0; c < group_width; ++c) {
      if ((c & width) != 0) continue;
      const GroupVector a = square.col(c);
      square.col(c) = a + square.col(c + width);
      square.col(c + width) = a - square.col(c + width);
    }
  }
}

/// The LDL factors of a group's Hessian after scaling and rotation. Each pivot is the cheapest
/// column that is left. It is rounded after all the other columns that are left, because the later
/// a column is rounded, the fewer can compensate for its error.
struct PivotedLdl {
  PivotedLdl(const GroupMatrix& block, const GroupVector& factors) {
    GroupMatrix left = factors.asDiagonal() * block * factors.asDiagonal();
    rotate_columns(left);
    left.transposeInPlace();
    rotate_columns(left);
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
      feedback.col(at) = column / costs[at];
      left.noalias() -= column * feedback.col(at).transpose();
    }
  }

  std::array<std::uint8_t, codec::group_size> order{};
  GroupVector costs;
  GroupMatrix feedback;  ///< Indexed by column and step.
};

/// Chooses a group's column factors. Rounding errors are proportional to the stored values, so the
/// group's loss is the product of their mean square and the sum of the steps' costs. Large factors
/// shrink the first and raise the second. A few fixed-point iterations find the balance.
GroupVector balance(const GroupMatrix& block, const GroupVector& inputs,
                    const GroupVector& energies) {
  // The inputs are rounded too, at a cost that error feedback cannot lower.
  const GroupVector plain = 0.01 * inputs;
  const GroupVector costs = block.diagonal() + plain;
  GroupVector factors = (energies.array() / costs.array()).sqrt().sqrt();
  for (int round = 0; round < 3; ++round) {
    // Each column adds its factor squared, times a cost of its own, to the sum of the steps' costs.
    // At the best factors, those terms are proportional to the columns' w² / f².
    const PivotedLdl ldl(block, factors);
    GroupMatrix spread = ldl.feedback;
    // Step j's error leaves behind column j of feedback⁻ᵀ in the stored values.
    GroupMatrix ordered;
    for (Eigen::Index j = 0; j < group_width; ++j) ordered.row(j) = spread.row(ldl.order[j]);
    const GroupMatrix inverse =
        ordered.triangularView<Eigen::UnitUpper>().solve(GroupMatrix::Identity());
    for (Eigen::Index j = 0; j < group_width; ++j) spread.col(ldl.order[j]) = inverse.col(j);
    rotate_columns(spread);
    const GroupMatrix errors = spread * factors.asDiagonal();
    const GroupVector contributions =
        (errors.array() * (errors * block).array()).colwise().sum().transpose() / 32;
    const GroupVector own =
        contributions.cwiseMax(0.05 * contributions.mean()).array() / factors.array().square() +
        plain.array();
    factors = (factors.array() * (energies.array() / own.array()).sqrt().sqrt()).sqrt();
  }
  // A common factor makes the stored weights and the scaled inputs of the group equally large.
  const double stored = (energies.array() / factors.array().square()).sum();
  const double read = ((inputs + block.diagonal()).array() * factors.array().square()).sum();
  return factors * std::pow(stored / read, 0.25);
}

}  // namespace

Conditioning::Conditioning(const Hessian& hessian, std::span<const float> energies,
                           Executor& executor)
    : groups(hessian.slots()), column_factors(hessian.columns()) {
  const double mean_energy =
      std::accumulate(energies.begin(), energies.end(), 0.0) / static_cast<double>(energies.size());
  parallel_try(executor, groups.size(), [&](std::size_t slot, std::size_t) {
    const std::size_t first = hessian.group_in(slot) * codec::group_size;
    const std::size_t count = std::min(codec::group_size, hessian.columns() - first);
    GroupVector inputs = GroupVector::Zero();
    GroupVector weights = GroupVector::Constant(1e-3 * mean_energy + 1e-30);
    for (std::size_t c = 0; c < count; ++c) {
      inputs.data()[c] = hessian.diagonal()[first + c];
      weights.data()[c] += energies[first + c];
    }
    const GroupVector factors = balance(hessian.block(slot), inputs, weights);
    const PivotedLdl ldl(hessian.block(slot), factors);
    GroupConditioning& group = groups[slot];
    group.order = ldl.order;
    for (std::size_t j = 0; j < codec::group_size; ++j) {
      group.factors[j] = static_cast<float>(factors.data()[j]);
      group.costs[j] = static_cast<float>(ldl.costs.data()[j]);
      for (std::size_t i = 0; i < j; ++i) {
        group.feedback[j][i] =
            static_cast<float>(ldl.feedback(ldl.order[i], static_cast<Eigen::Index>(j)));
      }
    }
    std::copy_n(group.factors.begin(), count, &column_factors[first]);
  });
}

}  // namespace drywood
