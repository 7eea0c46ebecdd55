#include "quantize/rounding.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/checked.hpp"
#include "base/cpu.hpp"

namespace drywood {
namespace {

using codec::group_size;

/// Smaller weights and scales count as zero, so that their inverses stay finite.
constexpr float negligible = 1e-30F;

/// The value with the largest magnitude; NaN counts as larger than all. Comparing the bits, with
/// the sign rotated to the bottom, needs no branch.
float extreme(std::span<const float> values) noexcept {
  std::uint32_t key = 0;
  for (const float value : values)
    key = std::max(key, std::rotl(std::bit_cast<std::uint32_t>(value), 1));
  return std::bit_cast<float>(std::rotr(key, 1));
}

/// The nearest integer to a value from 0 to 65535.
std::uint32_t nearest_index(float value) noexcept {
  return std::bit_cast<std::uint32_t>(value + codec::rounding_shift) & 0xFFFFU;
}

}  // namespace

std::vector<int> levels_of(const Matrix& target) {
  if (target.format == WeightFormat::int4) return {target.levels.begin(), target.levels.end()};
  const int half = 1 << (codec::format_bits(target.format) - 1);
  std::vector<int> levels;
  for (int level = std::max(-half, -127); level < half; ++level) levels.push_back(level);
  return levels;
}

std::size_t nearest_to_cell(std::span<const int> levels, std::size_t cell, std::size_t cells) {
  // The cell's middle, times 4.
  const int quarters = 2 * static_cast<int>(cell) + 1 - static_cast<int>(cells);
  const auto nearest = std::min_element(levels.begin(), levels.end(), [&](int a, int b) {
    return std::abs(4 * a - quarters) < std::abs(4 * b - quarters);
  });
  return static_cast<std::size_t>(nearest - levels.begin());
}

Rounder::Rounder(const Matrix& target) : target_(target) {
  const FloatMode mode;
  const bool table = target.format == WeightFormat::int4;
  const std::vector<int> levels = levels_of(target);
  for (std::size_t cell = 0; cell < cell_count; ++cell) {
    const std::size_t nearest = nearest_to_cell(levels, cell, cell_count);
    level_of_[cell] = static_cast<float>(levels[nearest]);
    code_of_[cell] = static_cast<std::int8_t>(table ? static_cast<int>(nearest) : levels[nearest]);
  }

  // A landing is the level, give or take, on which a group's largest weight is tried.
  const auto landing = [&](std::size_t trial) {
    if (!table)
      return static_cast<float>(levels.front()) * (0.82F + 0.0115F * static_cast<float>(trial));
    const int end = trial % 2 == 0 ? levels.front() : levels.back();
    const std::size_t step = trial / 2;
    return static_cast<float>(end) * (0.88F + 0.036F * static_cast<float>(step));
  };
  for (int step = -share_steps; step <= share_steps; ++step) {
    Trials& row = trial_levels_.emplace_back();
    for (std::size_t trial = 0; trial < row.size(); ++trial) {
      row[trial] = level_of_[cell_of(static_cast<float>(2 * step) / share_steps * landing(trial))];
    }
  }
}

std::uint32_t Rounder::cell_of(float halves) noexcept {
  return nearest_index(halves + (cell_count - 1) / 2.0F) % cell_count;
}

Rounder::Cells Rounder::cells(const Group& weights, float scale) const noexcept {
  const float inverse = std::abs(scale) < negligible ? 0 : 2 / scale;
  Cells result;
  for (std::size_t i = 0; i < group_size; ++i) result[i] = cell_of(weights[i] * inverse);
  return result;
}

Rounder::Fit Rounder::fit(const Group& weights, float scale) const noexcept {
  const Cells at = cells(weights, scale);
  // Four partial sums, which every compiler can vectorise without changing the order.
  std::array<float, 4> wq{};
  std::array<float, 4> qq{};
  for (std::size_t i = 0; i < group_size; i += 4) {
    std::array<float, 4> levels;
    for (std::size_t j = 0; j < 4; ++j) levels[j] = level_of_[at[i + j]];
    for (std::size_t j = 0; j < 4; ++j) wq[j] += weights[i + j] * levels[j];
    for (std::size_t j = 0; j < 4; ++j) qq[j] += levels[j] * levels[j];
  }
  return {(wq[0] + wq[2]) + (wq[1] + wq[3]), (qq[0] + qq[2]) + (qq[1] + qq[3])};
}

/// With levels q the best scale is wq / qq, and it removes wq^2 / qq of the squared error.
float Rounder::search_scale(const Group& weights) const noexcept {
  const float largest = extreme(weights);
  if (std::abs(largest) < negligible) return 0;
  if (target_.format == WeightFormat::int8) return largest / 127;  // A search gains nothing.
  const float inverse = 1 / largest;
  Group shares;
  std::array<const float*, group_size> rows;
  for (std::size_t i = 0; i < group_size; ++i) {
    shares[i] = weights[i] * inverse;
    rows[i] = trial_levels_[nearest_index(shares[i] * share_steps + share_steps)].data();
  }
  Trials wq;
  Trials qq;
  // Four trials at a time, which compilers keep in vector registers.
  for (std::size_t first = 0; first < wq.size(); first += 4) {
    std::array<float, 4> products{};
    std::array<float, 4> squares{};
    for (std::size_t i = 0; i < group_size; ++i) {
      const float* levels = rows[i] + first;
      for (std::size_t j = 0; j < 4; ++j) products[j] += shares[i] * levels[j];
      for (std::size_t j = 0; j < 4; ++j) squares[j] += levels[j] * levels[j];
    }
    std::copy_n(products.begin(), 4, &wq[first]);
    std::copy_n(squares.begin(), 4, &qq[first]);
  }
  Trials gains;
  for (std::size_t trial = 0; trial < gains.size(); ++trial) {
    gains[trial] = wq[trial] * wq[trial] / qq[trial];
  }
  const auto best =
      static_cast<std::size_t>(std::max_element(gains.begin(), gains.end()) - gains.begin());
  return wq[best] / qq[best] * largest;
}

/// The better of the two integers around `wanted / row_scale`.
std::int8_t Rounder::choose_group_scale(const Group& weights, float wanted,
                                        float row_scale) const noexcept {
  if (row_scale < negligible) return 0;
  const float below = std::clamp(std::floor(wanted / row_scale), -127.0F, 126.0F);
  const auto error = [&](float multiple) {
    const Fit tried = fit(weights, multiple * row_scale);
    const double scale = double{multiple} * row_scale;
    return scale * (scale * tried.qq - 2.0 * tried.wq);
  };
  return static_cast<std::int8_t>(error(below) < error(below + 1) ? below : below + 1);
}

bool Rounder::round_tile(const Matrix& source, std::size_t tile, std::byte* out) const {
  std::vector<float> values(round_up(target_.columns, group_size));
  const std::size_t first = tile * codec::lanes;
  for (std::size_t row = first; row < std::min(first + codec::lanes, target_.rows); ++row) {
    codec::decode_row(source, row, values.data());
    if (!round_row(values, row, out)) return false;
  }
  return true;
}

bool Rounder::round_row(std::span<const float> values, std::size_t row, std::byte* out) const {
  const codec::TileLayout layout(target_.format, target_.rows, target_.columns);
  std::vector<float> wanted(layout.groups);
  const auto group = [&](std::size_t g) {
    Group weights;
    std::copy_n(&values[g * group_size], group_size, weights.begin());
    return weights;
  };

  // The bound is far above any real weight, and keeps the sums of products finite.
  if (!(std::abs(extreme(values)) < 1e30F)) return false;
  for (std::size_t g = 0; g < layout.groups; ++g) wanted[g] = search_scale(group(g));
  const float row_scale = std::abs(extreme(wanted)) / 127;
  std::memcpy(out + layout.row_scales_at + row * sizeof(float), &row_scale, sizeof(float));

  for (std::size_t g = 0; g < layout.groups; ++g) {
    const Group weights = group(g);
    const std::int8_t multiple = choose_group_scale(weights, wanted[g], row_scale);
    const Cells at = cells(weights, static_cast<float>(multiple) * row_scale);
    codec::Levels codes;
    for (std::size_t i = 0; i < group_size; ++i) {
      codes[i] = code_of_[at[i]];
    }
    codec::write_codes(target_, out, row, g, codes);
    out[layout.group_scales_at + codec::group_scale_index(target_, row, g)] =
        static_cast<std::byte>(multiple);
  }
  return true;
}

}  // namespace drywood
