#include "quantize/feedback_rounding.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/thread_pool.hpp"
#include "codec/scalar.hpp"
#include "quantize/rounding.hpp"

namespace drywood {
namespace {

/// The scales that are tried side by side, in vector registers.
constexpr Eigen::Index trials_at_once = 16;
using TrialFloats = Eigen::Array<float, trials_at_once, 1>;

GroupFloats to_stored(const GroupConditioning& group, const float* weights) {
  GroupFloats stored;
  for (std::size_t c = 0; c < stored.size(); ++c) {
    stored[c] = weights[c] / (group.factors[c] * codec::group_size);
  }
  codec::turn_groups(stored);
  return stored;
}

float largest_magnitude(const GroupFloats& values) {
  return Eigen::Map<const Eigen::Array<float, codec::group_size, 1>>(values.data())
      .abs()
      .maxCoeff();
}

}  // namespace

struct FeedbackRounder::Choice {
  float cost = INFINITY;
  float multiple = 0;  ///< The group's scale.
  GroupFloats levels{};
};

FeedbackRounder::FeedbackRounder(const Matrix& target, const Curvature& curvature,
                                 const Conditioning& conditioning)
    : target_(target), curvature_(curvature), conditioning_(conditioning) {
  const std::vector<int> levels = levels_of(target);
  lowest_ = static_cast<float>(levels.front());
  highest_ = static_cast<float>(levels.back());
  for (std::size_t i = 0; i < levels.size(); ++i) {
    const int code = target.format == WeightFormat::int4 ? static_cast<int>(i) : levels[i];
    code_of_[static_cast<std::uint8_t>(levels[i])] = static_cast<std::int8_t>(code);
  }
  for (std::size_t cell = 0; cell < cell_count; ++cell) {
    level_of_[cell] = static_cast<float>(levels[nearest_to_cell(levels, cell, cell_count)]);
  }
}

/// Rounds the group, with feedback, at many scales of either sign, and keeps the cheapest.
FeedbackRounder::Choice FeedbackRounder::search(const GroupConditioning& group,
                                                const GroupFloats& stored, float row_scale) const {
  const bool table = target_.format == WeightFormat::int4;
  const float middle = largest_magnitude(stored) / (-lowest_ * row_scale);
  constexpr int passes = 2;
  const float least = std::min(middle * (table ? 0.82F : 0.92F), 120.0F);
  const float most = std::min(middle * (table ? 1.25F : 1.2F), 127.0F);
  constexpr Eigen::Index magnitudes = passes * trials_at_once / 2;
  const float step = std::max((most - least) / (magnitudes - 1), 0.5F);

  Choice best;
  std::array<TrialFloats, codec::group_size> errors;
  std::array<TrialFloats, codec::group_size> levels;
  for (int pass = 0; pass < passes; ++pass) {
    TrialFloats multiples;
    for (Eigen::Index t = 0; t < trials_at_once; t += 2) {
      const auto number = static_cast<float>(pass * trials_at_once + t) / 2;
      multiples[t] = std::clamp(std::floor(least + number * step + 0.5F), 1.0F, 127.0F);
      multiples[t + 1] = -multiples[t];
    }
    const TrialFloats scales = multiples * row_scale;
    const TrialFloats inverses = scales.inverse();
    TrialFloats costs = TrialFloats::Zero();
    for (std::size_t j = 0; j < codec::group_size; ++j) {
      const float value = stored[group.order[j]];
      TrialFloats aim = TrialFloats::Constant(value);
      for (std::size_t i = 0; i < j; ++i) aim += group.carry[j][i] * errors[i];
      const TrialFloats wanted = (aim * inverses).max(lowest_).min(highest_);
      if (table) {
        const auto cells = (2 * wanted + float{cell_count} / 2).cast<int>().eval();
        for (Eigen::Index t = 0; t < trials_at_once; ++t) {
          levels[j][t] = level_of_[static_cast<std::size_t>(cells[t]) % cell_count];
        }
      } else {
        levels[j] = (wanted + codec::rounding_shift) - codec::rounding_shift;
      }
      errors[j] = value - levels[j] * scales;
      costs += group.costs[j] * (aim - levels[j] * scales).square();
    }
    Eigen::Index winner = 0;
    if (!(costs.minCoeff(&winner) < best.cost)) continue;
    best.cost = costs[winner];
    best.multiple = multiples[winner];
    for (std::size_t j = 0; j < codec::group_size; ++j) {
      best.levels[group.order[j]] = levels[j][winner];
    }
  }
  return best;
}

float FeedbackRounder::row_scale_for(const float* placed) const {
  float largest = 1e-20F;
  for (const GroupConditioning& group : conditioning_.groups) {
    largest = std::max(largest, largest_magnitude(to_stored(group, placed)));
    placed += codec::group_size;
  }
  return 1.3F * largest / (-lowest_ * 127);  // With room for what feedback adds.
}

/// A weight's aim makes up for the errors in its row's earlier groups. What then remains of those
/// in the same group of earlier rows shifts it again.
double FeedbackRounder::round_block(const Grid& weights, const RowOrder& order, std::size_t first,
                                    std::byte* out) const {
  constexpr std::size_t width = codec::group_size;
  using Row = Eigen::Map<Eigen::Array<float, width, 1>>;
  const codec::TileLayout layout(target_.format, target_.rows, target_.columns);
  const std::size_t rows = std::min(order.block_rows, weights.rows - first);
  // Each group turns from weights into their errors when it has been rounded.
  Grid work = curvature_.in_places(weights, first, rows);
  float* row_scales = reinterpret_cast<float*>(out + layout.row_scales_at);
  for (std::size_t r = 0; r < rows; ++r) row_scales[first + r] = row_scale_for(work[r]);

  double cost = 0;
  Grid aims(rows, width);
  Grid misses(rows, width);  // By step.
  for (std::size_t place = layout.groups; place-- > 0;) {
    const std::size_t at = place * width;
    for (std::size_t r = 0; r < rows; ++r) std::copy_n(work[r] + at, width, aims[r]);
    if (const std::size_t done = work.columns - at - width; done > 0) {
      multiply_dense({work.block(0, at + width, rows, done), curvature_.feedback(place), aims[0],
                      width, true});
    }
    const GroupConditioning& group = conditioning_.groups[place];
    const std::size_t index = curvature_.group_in(place);
    for (std::size_t step = 0; step < rows; ++step) {
      const std::size_t row = order.rows[first + step];
      Eigen::Array<float, width, 1> aim = Row(aims[row - first]);
      for (std::size_t i = 0; order.carry.rows != 0 && i < step; ++i) {
        aim += order.carry[first + step][i] * Row(misses[i]);
      }
      Choice choice = search(group, to_stored(group, aim.data()), row_scales[row]);
      cost += double{choice.cost} * order.costs[first + step];
      codec::Levels codes;
      for (std::size_t c = 0; c < width; ++c) {
        codes[c] = code_of_[static_cast<std::uint8_t>(static_cast<int>(choice.levels[c]))];
      }
      codec::write_codes(target_, out, row, index, codes);
      out[layout.group_scales_at + codec::group_scale_index(target_, row, index)] =
          static_cast<std::byte>(static_cast<int>(choice.multiple));
      codec::turn_groups(choice.levels);
      for (std::size_t c = 0; c < width; ++c) {
        const float value =
            choice.levels[c] * (choice.multiple * row_scales[row]) * group.factors[c];
        misses[step][c] = aims[row - first][c] - value;
        work[row - first][at + c] -= value;
      }
    }
  }
  return cost;
}

double FeedbackRounder::round(const Grid& weights, const RowOrder& order, std::byte* out,
                              Executor& executor,
                              const std::function<void(std::size_t)>& advance) const {
  const std::size_t band = order.block_rows;
  const std::size_t stretch = 16 * band * executor.concurrency();
  std::vector<double> costs(ceil_div(weights.rows, band));
  for (std::size_t start = 0; start < weights.rows; start += stretch) {
    const std::size_t rows = std::min(stretch, weights.rows - start);
    parallel_try(executor, ceil_div(rows, band), [&](std::size_t task, std::size_t) {
      costs[start / band + task] = round_block(weights, order, start + task * band, out);
    });
    advance(rows);
  }
  return std::accumulate(costs.begin(), costs.end(), 0.0);
}

}  // namespace drywood
