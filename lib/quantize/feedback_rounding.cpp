#include "quantize/feedback_rounding.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/thread_pool.hpp"
#include "codec/scalar.hpp"

namespace drywood {
namespace {

/// The scales that are tried side by side, in vector registers.
constexpr Eigen::Index trials_at_once = 16;
using TrialFloats = Eigen::Array<float, trials_at_once, 1>;

constexpr int zero_cell = Codebook::cell_count / 2;

GroupFloats to_stored(const GroupConditioning& group, const float* weights) {
  GroupFloats stored;
  for (std::size_t c = 0; c < stored.size(); ++c) {
    stored[c] = weights[c] / (group.factors[c] * codec::group_size);
  }
  codec::hadamard_rotate(stored);
  return stored;
}

}  // namespace

RowOrder::RowOrder(const FloatMatrix& weights, std::span<const float> row_costs,
                   const FloatMatrix& fisher_blocks)
    : block_rows(3 * codec::lanes), rows(weights.rows), costs(row_costs.begin(), row_costs.end()) {
  std::iota(rows.begin(), rows.end(), 0);
  if (fisher_blocks.rows == 0) return;
  block_rows = fisher_blocks.columns;
  // The Fisher information differs from token to token, so feedback from its mean is damped.
  constexpr float damping = 0.1F;
  std::vector<float> importance(rows.size());
  for (std::size_t r = 0; r < rows.size(); ++r) {
    importance[r] = row_costs[r] * std::inner_product(weights[r], weights[r + 1], weights[r], 0.0F);
  }
  feedback = FloatMatrix(rows.size(), block_rows);
  for (std::size_t first = 0; first < rows.size(); first += block_rows) {
    const auto steps = std::span(rows).subspan(first, std::min(block_rows, rows.size() - first));
    std::ranges::stable_sort(steps, std::greater(), [&](std::size_t r) { return importance[r]; });
    // The first row of the Cholesky factor belongs to the last step.
    const auto size = static_cast<Eigen::Index>(steps.size());
    const auto step_at = [&](Eigen::Index i) { return static_cast<std::size_t>(size - 1 - i); };
    Eigen::MatrixXd square(size, size);
    for (Eigen::Index j = 0; j < size; ++j) {
      for (Eigen::Index i = 0; i < size; ++i) {
        const auto [low, high] = std::minmax(steps[step_at(i)], steps[step_at(j)]);
        square(i, j) = i == j ? row_costs[low] : fisher_blocks[high][low - first] / (1 + damping);
      }
    }
    const Eigen::LLT<Eigen::MatrixXd> root(square);
    const Eigen::MatrixXd& lower = root.matrixLLT();
    for (Eigen::Index j = 0; j < size; ++j) {
      costs[first + step_at(j)] = static_cast<float>(lower(j, j) * lower(j, j));
      for (Eigen::Index i = j + 1; i < size; ++i) {
        feedback[first + step_at(j)][step_at(i)] = static_cast<float>(lower(i, j) / lower(j, j));
      }
    }
  }
}

struct FeedbackRounder::Choice {
  float cost = INFINITY;
  float scale = 0;       ///< The group's scale.
  GroupFloats values{};  ///< From the codebook.
};

/// Rounds the group with error feedback at many scales of either sign, and keeps the cheapest.
FeedbackRounder::Choice FeedbackRounder::search(const GroupConditioning& group,
                                                const GroupFloats& stored, float row_scale) const {
  const bool table = target_.format == WeightFormat::int4;
  const float middle = codec::largest_magnitude(stored) / (-codebook_.lowest * row_scale);
  constexpr int passes = 2;
  const float least = std::min(middle * (table ? 0.82F : 0.92F), 120.0F);
  const float most = std::min(middle * (table ? 1.25F : 1.2F), 127.0F);
  constexpr Eigen::Index magnitudes = passes * trials_at_once / 2;
  const float step = std::max((most - least) / (magnitudes - 1), 0.5F);

  Choice best;
  std::array<TrialFloats, codec::group_size> errors;
  std::array<TrialFloats, codec::group_size> values;
  for (int pass = 0; pass < passes; ++pass) {
    TrialFloats group_scales;
    for (Eigen::Index t = 0; t < trials_at_once; t += 2) {
      const auto number = static_cast<float>(pass * trials_at_once + t) / 2;
      group_scales[t] = std::clamp(std::floor(least + number * step + 0.5F), 1.0F, 127.0F);
      group_scales[t + 1] = -group_scales[t];
    }
    const TrialFloats scales = group_scales * row_scale;
    const TrialFloats inverses = scales.inverse();
    TrialFloats costs = TrialFloats::Zero();
    for (std::size_t j = 0; j < codec::group_size; ++j) {
      const float value = stored[group.order[j]];
      TrialFloats shifted = TrialFloats::Constant(value);
      for (std::size_t i = 0; i < j; ++i) shifted += group.feedback[j][i] * errors[i];
      const TrialFloats wanted = (shifted * inverses).max(codebook_.lowest).min(codebook_.highest);
      if (table) {
        // The 512 makes every value positive, so that the cast rounds down.
        const auto cells = ((2 * wanted + 512.0F).cast<int>() + (zero_cell - 512)).eval();
        for (Eigen::Index t = 0; t < trials_at_once; ++t) {
          values[j][t] =
              codebook_.value_of[static_cast<std::size_t>(cells[t]) % Codebook::cell_count];
        }
      } else {
        values[j] = (wanted + codec::rounding_shift) - codec::rounding_shift;
      }
      errors[j] = value - values[j] * scales;
      costs += group.costs[j] * (shifted - values[j] * scales).square();
    }
    Eigen::Index cheapest = 0;
    if (!(costs.minCoeff(&cheapest) < best.cost)) continue;
    best.cost = costs[cheapest];
    best.scale = group_scales[cheapest];
    for (std::size_t j = 0; j < codec::group_size; ++j) {
      best.values[group.order[j]] = values[j][cheapest];
    }
  }
  return best;
}

float FeedbackRounder::row_scale_for(const float* permuted) const {
  float largest = 1e-20F;
  for (const GroupConditioning& group : conditioning_.groups) {
    largest = std::max(largest, codec::largest_magnitude(to_stored(group, permuted)));
    permuted += codec::group_size;
  }
  return 1.3F * largest / (-codebook_.lowest * 127);  // Feedback can make weights larger.
}

/// Each group of weights is shifted twice before it is rounded: to compensate for the errors in the
/// groups of its row that are done, and then for what remains of the errors in the same group of
/// earlier rows.
double FeedbackRounder::round_block(const FloatMatrix& weights, const RowOrder& order,
                                    std::size_t first, std::byte* out) const {
  constexpr std::size_t width = codec::group_size;
  using Row = Eigen::Map<Eigen::Array<float, width, 1>>;
  const codec::TileWriter writer(target_, out);
  const std::size_t rows = std::min(order.block_rows, weights.rows - first);
  // Once a group has been rounded, this holds its errors in place of its weights.
  FloatMatrix work = hessian_.permute(weights, first, rows);
  std::vector<float> row_scales(rows);
  for (std::size_t r = 0; r < rows; ++r) {
    writer.write_row_scale(first + r, row_scales[r] = row_scale_for(work[r]));
  }

  double cost = 0;
  FloatMatrix targets(rows, width);
  FloatMatrix row_errors(rows, width);  // Indexed by step.
  for (std::size_t slot = hessian_.slots(); slot-- > 0;) {
    const std::size_t at = slot * width;
    for (std::size_t r = 0; r < rows; ++r) std::copy_n(work[r] + at, width, targets[r]);
    if (const std::size_t done = work.columns - at - width; done > 0) {
      multiply_dense({work.block(0, at + width, rows, done), hessian_.feedback(slot), targets[0],
                      width, true});
    }
    const GroupConditioning& group = conditioning_.groups[slot];
    const std::size_t index = hessian_.group_in(slot);
    for (std::size_t step = 0; step < rows; ++step) {
      const std::size_t row = order.rows[first + step];
      Eigen::Array<float, width, 1> shifted = Row(targets[row - first]);
      for (std::size_t i = 0; order.feedback.rows != 0 && i < step; ++i) {
        shifted += order.feedback[first + step][i] * Row(row_errors[i]);
      }
      Choice choice = search(group, to_stored(group, shifted.data()), row_scales[row - first]);
      cost += double{choice.cost} * order.costs[first + step];
      codec::GroupValues codes;
      for (std::size_t c = 0; c < width; ++c) {
        codes[c] = codebook_.code_of[static_cast<std::size_t>(2 * choice.values[c] + zero_cell)];
      }
      writer.write_group(row, index, codes, choice.scale);
      codec::hadamard_rotate(choice.values);
      for (std::size_t c = 0; c < width; ++c) {
        const float value =
            choice.values[c] * (choice.scale * row_scales[row - first]) * group.factors[c];
        row_errors[step][c] = targets[row - first][c] - value;
        work[row - first][at + c] -= value;
      }
    }
  }
  return cost;
}

double FeedbackRounder::round(const FloatMatrix& weights, const RowOrder& order, std::byte* out,
                              Executor& executor,
                              const std::function<void(std::size_t)>& advance) const {
  const std::size_t band = order.block_rows;
  const std::size_t batch = 16 * band * executor.concurrency();
  std::vector<double> costs(ceil_div(weights.rows, band));
  for (std::size_t start = 0; start < weights.rows; start += batch) {
    const std::size_t rows = std::min(batch, weights.rows - start);
    parallel_try(executor, ceil_div(rows, band), [&](std::size_t task, std::size_t) {
      costs[start / band + task] = round_block(weights, order, start + task * band, out);
    });
    advance(rows);
  }
  return std::accumulate(costs.begin(), costs.end(), 0.0);
}

}  // namespace drywood
