#include "quantize/feedback_rounding.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/thread_pool.hpp"
#include "tune/row_math.hpp"

namespace drywood {
namespace {

using codec::group_size;

kernels::RoundingGrid grid_of(const Matrix& target, const Codebook& codebook) {
  kernels::RoundingGrid grid{codebook.lowest, codebook.highest, 0, {}, {}};
  if (!codec::has_codebook(target.format)) return grid;
  grid.size = std::size_t{1} << codec::format_bits(target.format);
  for (std::size_t i = 0; i < grid.size; ++i) {
    grid.values[i] = target.levels[i];
    if (i > 0) grid.bounds[i] = (grid.values[i - 1] + grid.values[i]) / 2;
  }
  return grid;
}

}  // namespace

RowOrder::RowOrder(const FloatMatrix& weights, std::span<const float> row_costs,
                   const FloatMatrix& fisher_blocks, Executor& executor)
    : block_rows(12 * codec::lanes), rows(weights.rows), costs(row_costs.begin(), row_costs.end()) {
  std::iota(rows.begin(), rows.end(), 0);
  if (fisher_blocks.rows == 0) return;
  block_rows = fisher_blocks.columns;
  constexpr float damping = 0.1F;  // Keeps a singular block from getting huge coefficients.
  feedback = FloatMatrix(rows.size(), block_rows);
  std::vector<float> importance(rows.size());
  for (std::size_t r = 0; r < rows.size(); ++r) {
    importance[r] = row_costs[r] * tune::dot(weights[r], weights[r], weights.columns);
  }
  for (std::size_t first = 0; first < rows.size(); first += block_rows) {
    const std::size_t size = std::min(block_rows, rows.size() - first);
    const auto steps = std::span(rows).subspan(first, size);
    std::ranges::stable_sort(steps, std::greater(), [&](std::size_t r) { return importance[r]; });
    // The first row of the Cholesky factor belongs to the last step.
    const auto step_at = [&](std::size_t i) { return size - 1 - i; };
    FloatMatrix root(size, size);
    for (std::size_t j = 0; j < size; ++j) {
      costs[first + j] = row_costs[steps[j]];
      root[j][j] = row_costs[steps[step_at(j)]];
      for (std::size_t i = j + 1; i < size; ++i) {
        const auto [low, high] = std::minmax(steps[step_at(i)], steps[step_at(j)]);
        root[j][i] = fisher_blocks[high][low - first] * (1 / (1 + damping));
      }
    }
    if (!factorize_cholesky(root, executor)) continue;
    for (std::size_t j = 0; j < size; ++j) {
      costs[first + step_at(j)] = root[j][j] * root[j][j];
      const float inverse = 1 / root[j][j];
      float* shares = feedback[first + step_at(j)];
      for (std::size_t i = j + 1; i < size; ++i) shares[step_at(i)] = root[j][i] * inverse;
    }
  }
}

FloatMatrix RowOrder::curvature(std::size_t first, std::size_t count) const {
  FloatMatrix root(count, count);
  for (std::size_t step = 0; step < count; ++step) {
    root[step][step] = std::sqrt(costs[first + step]);
    if (feedback.rows == 0) continue;
    tune::add_multiple(root[step][step], feedback[first + step], step, root[step]);
  }
  FloatMatrix product(count, count);
  tune::multiply({transpose(root.view()), root.view(), product[0], count});
  return product;
}

FeedbackRounder::FeedbackRounder(const Matrix& target, const Hessian& hessian,
                                 const Conditioning& conditioning)
    : target_(target),
      hessian_(hessian),
      conditioning_(conditioning),
      codebook_(target),
      grid_(grid_of(target, codebook_)) {}

struct FeedbackRounder::Choice : kernels::ScaleSearch::Result {
  float scale = 0;  ///< The group's scale.
};

/// The group scales to try, of either sign, and their number.
std::size_t FeedbackRounder::list_scales(const float* stored, float row_scale, Trials& out) const {
  if (target_.scaling == GroupScales::nibbles) {
    std::ranges::copy(target_.scale_levels, out.begin());
    return target_.scale_levels.size();
  }
  const bool table = grid_.size != 0;
  const float middle = tune::largest_magnitude(stored, group_size) / (-grid_.lowest * row_scale);
  const float least = std::min(120.0F, middle * (table ? 0.82F : 0.92F));
  const float most = std::min(127.0F, middle * (table ? 1.25F : 1.2F));
  constexpr int magnitudes = kernels::ScaleSearch::max_trials / 2;
  const float step = std::max((most - least) / (magnitudes - 1), 0.5F);
  for (int i = 0; i < magnitudes; ++i) {
    const float size = codec::nearest_integer(least + static_cast<float>(i) * step);
    out.data()[i] = std::clamp(size, 1.0F, 127.0F);
    out.data()[magnitudes + i] = -out.data()[i];
  }
  return out.size();
}

/// Rounds the group with error feedback at each of those scales, and keeps the cheapest.
FeedbackRounder::Choice FeedbackRounder::search(const GroupConditioning& group, const float* stored,
                                                float row_scale) const {
  Trials group_scales{};
  const std::size_t trials = list_scales(stored, row_scale, group_scales);
  Trials scales = group_scales;
  for (float& scale : scales) scale *= row_scale;
  Choice choice{};
  tune::fitting_kernels().search_scale({&group.steps, &grid_, stored, scales.data(), trials},
                                       choice);
  choice.scale = group_scales[choice.trial];
  return choice;
}

std::vector<float> FeedbackRounder::row_scales_for(const FloatMatrix& permuted) const {
  // Of the groups' largest magnitudes.
  std::vector<float> largest(permuted.rows, 1e-20F);
  std::vector<float> mean(permuted.rows);
  FloatMatrix stored(permuted.rows, group_size);
  for (std::size_t slot = 0; slot < hessian_.slots(); ++slot) {
    tune::multiply({permuted.block(0, slot * group_size, permuted.rows, group_size),
                    conditioning_.groups[slot].to_stored.view(), stored[0], group_size});
    for (std::size_t r = 0; r < permuted.rows; ++r) {
      const float peak = tune::largest_magnitude(stored[r], group_size);
      largest[r] = std::max(largest[r], peak);
      mean[r] += peak / static_cast<float>(hessian_.slots());
    }
  }
  std::vector<float> scales(permuted.rows);
  for (std::size_t r = 0; r < permuted.rows; ++r) {
    // Bytes leave room for what feedback adds. Nibbles are coarse, so a typical group gets a scale
    // between 5 and 6, even if that clips the largest group a little.
    scales[r] = target_.scaling == GroupScales::nibbles
                    ? std::max(largest[r] / 8.8F, mean[r] / 5.4F) / -grid_.lowest
                    : 1.3F * largest[r] / (127 * -grid_.lowest);
  }
  return scales;
}

/// Each group of weights is shifted twice before it is rounded: to compensate for the errors in the
/// groups of its row that are done, and then for what remains of the errors in the same group of
/// earlier rows. All matrices here have a row for each step.
double FeedbackRounder::round_block(const FloatMatrix& weights, const RowOrder& order,
                                    std::size_t first, std::byte* out) const {
  constexpr std::size_t width = group_size;
  constexpr std::size_t batch = 16;  // The steps whose shifts are one matrix product.
  const codec::TileWriter writer(target_, out);
  const std::size_t count = std::min(order.block_rows, weights.rows - first);
  const auto rows = std::span(order.rows).subspan(first, count);
  // Once a group has been rounded, this holds its errors in place of its weights.
  FloatMatrix work = hessian_.permute(weights, rows);
  RoundedBlock block{
      {count, hessian_.slots() * width}, {count, hessian_.slots()}, row_scales_for(work)};
  const std::vector<float>& row_scales = block.row_scales;
  for (std::size_t r = 0; r < count; ++r) writer.write_row_scale(rows[r], row_scales[r]);

  double cost = 0;
  FloatMatrix targets(count, width);
  FloatMatrix errors(count, width);  // The stored values, until they are rounded.
  FloatMatrix values(count, width);  // Shifted, and then rounded.
  for (std::size_t slot = hessian_.slots(); slot-- > 0;) {
    const std::size_t at = slot * width;
    const GroupConditioning& group = conditioning_.groups[slot];
    for (std::size_t r = 0; r < count; ++r) std::copy_n(work[r] + at, width, targets[r]);
    const DenseView feedback = hessian_.feedback(slot);
    tune::multiply(
        {work.block(0, at + width, count, feedback.rows), feedback, targets[0], width, true});
    tune::multiply({targets.view(), group.to_stored.view(), errors[0], width});
    values.values = errors.values;
    for (std::size_t step = 0; step < count; ++step) {
      if (order.feedback.rows != 0) {
        const std::size_t start = step / batch * batch;
        if (step == start) {
          tune::multiply(
              {order.feedback.block(first + step, 0, std::min(batch, count - step), step),
               errors.block(0, 0, step, width), values[step], width, true});
        }
        tune::add_group_multiples(order.feedback[first + step] + start, errors[start], step - start,
                                  values[step]);
      }
      const Choice choice = search(group, values[step], row_scales[step]);
      cost += double{choice.cost} * order.costs[first + step];
      const float scale = choice.scale * row_scales[step];
      std::ranges::copy(choice.integers, block.integers[step] + at);
      block.group_scales[step][slot] = choice.scale;
      for (std::size_t j = 0; j < width; ++j) values[step][j] = choice.integers[j] * scale;
      for (std::size_t j = 0; j < width; ++j) errors[step][j] -= values[step][j];
    }
    tune::multiply({values.view(), group.from_stored.view(), work[0] + at, work.columns, true, -1});
  }
  if (descent_) cost -= descent_->improve(work, order.curvature(first, count), block);
  for (std::size_t step = 0; step < count; ++step) {
    for (std::size_t slot = 0; slot < hessian_.slots(); ++slot) {
      writer.write_group(rows[step], hessian_.group_in(slot),
                         codes_of(block.integers[step] + slot * width, slot),
                         block.group_scales[step][slot]);
    }
  }
  return cost;
}

codec::GroupValues FeedbackRounder::codes_of(const float* integers, std::size_t slot) const {
  codec::GroupValues codes;
  for (std::size_t j = 0; j < group_size; ++j) {
    const int cell = 2 * static_cast<int>(integers[j]) + int{Codebook::cell_count / 2};
    codes[conditioning_.groups[slot].order[j]] = codebook_.code_of[static_cast<std::size_t>(cell)];
  }
  return codes;
}

double FeedbackRounder::round(const FloatMatrix& weights, const RowOrder& order, std::byte* out,
                              Executor& executor,
                              const std::function<void(std::size_t)>& advance) const {
  const std::size_t band = order.block_rows;
  const std::size_t batch = 8 * band * executor.concurrency();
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
