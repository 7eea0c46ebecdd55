#include "quantize/rounding.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/cpu.hpp"

namespace drywood {
namespace {

using codec::group_size;

/// Smaller weights and scales count as zero, so that their inverses stay finite.
constexpr float negligible = 1e-30F;

/// The value with the largest magnitude; NaN counts as larger than all. Comparing the bits, with
/// the sign rotated to the bottom, needs no branch.
float signed_peak(std::span<const float> values) noexcept {
  std::uint32_t key = 0;
  for (const float x : values) key = std::max(key, std::rotl(std::bit_cast<std::uint32_t>(x), 1));
  return std::bit_cast<float>(std::rotr(key, 1));
}

/// The nearest integer to a value from 0 to 65535.
std::uint32_t nearest_index(float value) noexcept {
  return std::bit_cast<std::uint32_t>(value + codec::rounding_shift) & 0xFFFFU;
}

}  // namespace

Codebook::Codebook(const Matrix& target) {
  const bool table = codec::has_codebook(target.format);
  std::vector<int> values(target.levels.begin(), target.levels.end());
  if (target.format == WeightFormat::int3) values.resize(8);
  if (!table) {
    const int half = 1 << (codec::format_bits(target.format) - 1);
    values.clear();
    for (int value = std::max(-half, -127); value < half; ++value) values.push_back(value);
  }
  lowest = static_cast<float>(values.front());
  highest = static_cast<float>(values.back());
  for (std::size_t cell = 0; cell < cell_count; ++cell) {
    const int middle = 2 * static_cast<int>(cell) + 1 - static_cast<int>(cell_count);  // Times 4.
    const auto nearest =
        std::ranges::min_element(values, {}, [&](int x) { return std::abs(4 * x - middle); });
    value_of[cell] = static_cast<float>(*nearest);
    code_of[cell] = static_cast<std::int8_t>(table ? nearest - values.begin() : *nearest);
  }
}

Rounder::Rounder(const Matrix& target) : format_(target.format), codebook_(target) {
  const FloatMode mode;
  // Each trial chooses the scale that maps a group's largest weight to this value, near one end of
  // the codebook.
  const auto peak_value = [&](std::size_t trial) {
    if (!codec::has_codebook(format_)) {
      return codebook_.lowest * (0.82F + 0.0115F * static_cast<float>(trial));
    }
    const float end = trial % 2 == 0 ? codebook_.lowest : codebook_.highest;
    const std::size_t step = trial / 2;
    return end * (0.88F + 0.036F * static_cast<float>(step));
  };
  for (int step = -ratio_steps; step <= ratio_steps; ++step) {
    Trials& row = trial_values_.emplace_back();
    for (std::size_t trial = 0; trial < row.size(); ++trial) {
      row[trial] =
          codebook_
              .value_of[cell_of(static_cast<float>(2 * step) / ratio_steps * peak_value(trial))];
    }
  }
}

std::uint32_t Rounder::cell_of(float halves) noexcept {
  return nearest_index(halves + (Codebook::cell_count - 1) / 2.0F) % Codebook::cell_count;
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
    std::array<float, 4> values;
    for (std::size_t j = 0; j < 4; ++j) values[j] = codebook_.value_of[at[i + j]];
    for (std::size_t j = 0; j < 4; ++j) wq[j] += weights[i + j] * values[j];
    for (std::size_t j = 0; j < 4; ++j) qq[j] += values[j] * values[j];
  }
  return {(wq[0] + wq[2]) + (wq[1] + wq[3]), (qq[0] + qq[2]) + (qq[1] + qq[3])};
}

/// Given codebook values q, the best scale is wq / qq, and it removes wq² / qq of the squared
/// error.
float Rounder::search_scale(const Group& weights) const noexcept {
  const float largest = signed_peak(weights);
  if (std::abs(largest) < negligible) return 0;
  if (format_ == WeightFormat::int8) return largest / 127;  // A search gains nothing.
  const float inverse = 1 / largest;
  Group ratios;
  std::array<const float*, group_size> rows;
  for (std::size_t i = 0; i < group_size; ++i) {
    ratios[i] = weights[i] * inverse;
    rows[i] = trial_values_[nearest_index(ratios[i] * ratio_steps + ratio_steps)].data();
  }
  Trials wq;
  Trials qq;
  // Four trials at a time, which compilers keep in vector registers.
  for (std::size_t first = 0; first < wq.size(); first += 4) {
    std::array<float, 4> products{};
    std::array<float, 4> squares{};
    for (std::size_t i = 0; i < group_size; ++i) {
      const float* values = rows[i] + first;
      for (std::size_t j = 0; j < 4; ++j) products[j] += ratios[i] * values[j];
      for (std::size_t j = 0; j < 4; ++j) squares[j] += values[j] * values[j];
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
  const auto error = [&](float group_scale) {
    const Fit tried = fit(weights, group_scale * row_scale);
    const double scale = double{group_scale} * row_scale;
    return scale * (scale * tried.qq - 2.0 * tried.wq);
  };
  return static_cast<std::int8_t>(error(below) < error(below + 1) ? below : below + 1);
}

void Rounder::round_row(std::span<const float> values, std::size_t row,
                        const codec::TileWriter& out) const {
  std::vector<float> wanted(values.size() / group_size);
  const auto group = [&](std::size_t g) {
    Group weights;
    std::copy_n(&values[g * group_size], group_size, weights.begin());
    return weights;
  };

  for (std::size_t g = 0; g < wanted.size(); ++g) wanted[g] = search_scale(group(g));
  const float row_scale = std::abs(signed_peak(wanted)) / 127;
  out.write_row_scale(row, row_scale);

  for (std::size_t g = 0; g < wanted.size(); ++g) {
    const Group weights = group(g);
    const std::int8_t group_scale = choose_group_scale(weights, wanted[g], row_scale);
    const Cells at = cells(weights, static_cast<float>(group_scale) * row_scale);
    codec::GroupValues codes;
    for (std::size_t i = 0; i < group_size; ++i) codes[i] = codebook_.code_of[at[i]];
    out.write_group(row, g, codes, group_scale);
  }
}

}  // namespace drywood
