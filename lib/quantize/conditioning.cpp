#include "quantize/conditioning.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/thread_pool.hpp"

namespace drywood {
namespace {

using codec::group_size;

double fourth_root(double value) { return std::sqrt(std::sqrt(value)); }

/// Multiplies by the Hadamard matrix from the left.
GroupMatrix rotate_rows(GroupMatrix square) {
  for (std::size_t distance = 1; distance < group_size; distance *= 2) {
    for (std::size_t r = 0; r < group_size; ++r) {
      if ((r & distance) != 0) continue;
      for (std::size_t c = 0; c < group_size; ++c) {
        const double sum = square[r][c] + square[r + distance][c];
        square[r + distance][c] = square[r][c] - square[r + distance][c];
        square[r][c] = sum;
      }
    }
  }
  return square;
}

/// The LDL factors of a group's Hessian after scaling and rotation. Each pivot is the cheapest
/// column that is left. It is rounded after all the other columns that are left, because the later
/// a column is rounded, the fewer can compensate for its error.
struct PivotedLdl {
  PivotedLdl(GroupMatrix left, const GroupVector& factors) {
    for (std::size_t r = 0; r < group_size; ++r) {
      for (std::size_t c = 0; c < group_size; ++c) left[r][c] *= factors[r] * factors[c];
    }
    left = rotate_rows(transposed(rotate_rows(left)));
    std::iota(order.begin(), order.end(), 0);
    for (std::size_t step = group_size; step-- > 0;) {
      const auto open = std::span(order).first(step + 1);
      std::swap(*std::ranges::min_element(open, {}, [&](std::size_t c) { return left[c][c]; }),
                order[step]);
      const GroupVector& row = left[order[step]];
      costs[step] = row[order[step]];
      for (const std::size_t c : open.first(step))
        add_multiple(left[c], -row[c] / costs[step], row);
    }
    for (std::size_t j = 0; j < group_size; ++j) {
      for (std::size_t i = 0; i <= j; ++i) feedback[i][j] = left[order[j]][order[i]] / costs[j];
    }
  }

  std::array<std::uint8_t, group_size> order{};
  GroupVector costs{};
  GroupMatrix feedback{};  ///< From one step to a later one.
};

/// Chooses a group's column factors. Rounding errors are proportional to the stored values, so the
/// group's loss is the product of their mean square and the sum of the steps' costs. Large factors
/// shrink the first and raise the second. A few fixed-point iterations find the balance.
GroupVector balance(const GroupMatrix& block, const GroupVector& inputs,
                    const GroupVector& energies, bool even) {
  // The inputs are rounded too, at a cost that error feedback cannot lower.
  constexpr double input_cost = 0.01;
  GroupVector factors;
  for (std::size_t c = 0; c < group_size; ++c) {
    factors[c] = fourth_root(energies[c] / (block[c][c] + input_cost * inputs[c]));
  }
  for (int round = 0; round < 3; ++round) {
    // Each column adds its factor squared, times a cost of its own, to the sum of the steps' costs.
    // At the best factors, those terms are proportional to the columns' w² / f².
    const PivotedLdl ldl(block, factors);
    // Step j's error leaves behind row j of the feedback's inverse in the stored values.
    const GroupMatrix inverse = transposed(invert_upper(ldl.feedback));
    GroupMatrix errors;  // Indexed by column and step.
    for (std::size_t j = 0; j < group_size; ++j) errors[ldl.order[j]] = inverse[j];
    errors = rotate_rows(errors);
    for (std::size_t c = 0; c < group_size; ++c) {
      for (double& error : errors[c]) error *= factors[c];
    }
    const GroupMatrix weighed = block * errors;
    GroupVector parts;
    for (std::size_t c = 0; c < group_size; ++c) {
      parts[c] = std::inner_product(errors[c].begin(), errors[c].end(), weighed[c].begin(), 0.0) /
                 group_size;
    }
    const double floor = 0.05 * std::accumulate(parts.begin(), parts.end(), 0.0) / group_size;
    for (std::size_t c = 0; c < group_size; ++c) {
      const double own =
          std::max(parts[c], floor) / (factors[c] * factors[c]) + input_cost * inputs[c];
      factors[c] = std::sqrt(factors[c] * fourth_root(energies[c] / own));
    }
  }
  // Unless all are to be even, a common factor makes the stored weights and the scaled inputs of
  // the group equally large.
  double stored = 0;
  double read = 0;
  for (std::size_t c = 0; c < group_size; ++c) {
    stored += energies[c] / (factors[c] * factors[c]);
    read += (inputs[c] + block[c][c]) * factors[c] * factors[c];
  }
  for (double& factor : factors) factor *= even ? std::sqrt(stored) : fourth_root(stored / read);
  return factors;
}

GroupConditioning condition_group(const GroupMatrix& block, const GroupVector& factors) {
  const PivotedLdl ldl(block, factors);
  GroupConditioning group{.order = ldl.order};
  for (std::size_t j = 0; j < group_size; ++j) {
    group.steps.costs[j] = static_cast<float>(ldl.costs[j]);
    for (std::size_t i = 0; i < j; ++i) {
      group.steps.feedback[j][i] = static_cast<float>(ldl.feedback[i][j]);
    }
    for (std::size_t c = 0; c < group_size; ++c) {
      const auto factor =
          static_cast<float>(std::popcount(c & ldl.order[j]) % 2 == 0 ? factors[c] : -factors[c]);
      group.to_stored[c][j] = 1 / (factor * group_size);
      group.from_stored[j][c] = factor;
    }
  }
  return group;
}

}  // namespace

Conditioning::Conditioning(const Hessian& hessian, std::span<const float> energies, bool even,
                           Executor& executor)
    : groups(hessian.slots()), column_factors(hessian.columns()), group_factors(hessian.slots()) {
  const double mean_energy =
      std::accumulate(energies.begin(), energies.end(), 0.0) / static_cast<double>(energies.size());
  parallel_try(executor, groups.size(), [&](std::size_t slot, std::size_t) {
    const std::size_t first = hessian.group_in(slot) * group_size;
    const std::size_t count = std::min(group_size, hessian.columns() - first);
    GroupVector inputs{};
    GroupVector weights;
    weights.fill(1e-3 * mean_energy + 1e-30);
    for (std::size_t c = 0; c < count; ++c) {
      inputs[c] = hessian.diagonal()[first + c];
      weights[c] += energies[first + c];
    }
    const GroupVector factors = balance(hessian.block(slot), inputs, weights, even);
    groups[slot] = condition_group(hessian.block(slot), factors);
    group_factors[hessian.group_in(slot)] = factors;
    for (std::size_t c = 0; c < count; ++c)
      column_factors[first + c] = static_cast<float>(factors[c]);
  });
}

Conditioning::Conditioning(const Hessian& hessian, const Conditioning& shared, Executor& executor)
    : groups(hessian.slots()),
      column_factors(shared.column_factors),
      group_factors(shared.group_factors) {
  parallel_try(executor, groups.size(), [&](std::size_t slot, std::size_t) {
    groups[slot] = condition_group(hessian.block(slot), group_factors[hessian.group_in(slot)]);
  });
}

}  // namespace drywood
