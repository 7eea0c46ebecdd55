#include "quantize/rounding.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace drywood {
namespace {

using codec::group_size;

/// Smaller weights and scales count as zero, so that their inverses stay finite.
constexpr float negligible = 1e-30F;

/// The first of the values with the largest magnitude.
float extreme(std::span<const float> values) noexcept {
  float result = 0;
  for (const float value : values) {
    if (std::abs(value) > std::abs(result)) result = value;
  }
  return result;
}

}  // namespace

Rounder::Rounder(const Matrix& target) : target_(target) {
  const bool table = target.format == WeightFormat::int4;
  std::vector<int> levels(target.levels.begin(), target.levels.end());
  if (!table) {
    const bool wide = target.format == WeightFormat::int8;
    levels.clear();
    for (int level = wide ? -127 : -32; level <= (wide ? 127 : 31); ++level)
      levels.push_back(level);
  }
  for (std::size_t cell = 0; cell < cell_count; ++cell) {
    const int quarters = 2 * static_cast<int>(cell) - 511;  // The cell's middle, times 4.
    const auto nearest = std::min_element(levels.begin(), levels.end(), [&](int a, int b) {
      return std::abs(4 * a - quarters) < std::abs(4 * b - quarters);
    });
    level_of_[cell] = static_cast<float>(*nearest);
    code_of_[cell] = static_cast<std::int8_t>(table ? nearest - levels.begin() : *nearest);
  }

  const auto [lowest, highest] = std::minmax_element(levels.begin(), levels.end());
  const auto try_around = [&](int end, float from, float step, int count) {
    for (int i = 0; i < count; ++i) {
      landings_.push_back(static_cast<float>(end) * (from + step * static_cast<float>(i)));
    }
  };
  if (table) {
    try_around(*lowest, 0.88F, 0.04F, 9);
    try_around(*highest, 0.88F, 0.04F, 9);
  } else if (target.format == WeightFormat::int6) {
    try_around(*lowest, 0.86F, 0.0125F, 14);
  } else {
    try_around(*highest, 1, 0, 1);
  }
}

Rounder::Cells Rounder::cells(const Group& weights, float scale) const noexcept {
  const float inverse = std::abs(scale) < negligible ? 0 : 2 / scale;
  Cells result;
  for (std::size_t i = 0; i < group_size; ++i) {
    // Clamping the integer instead would be undefined for huge values.
    const float cell = weights[i] * inverse + 256;
    const float above = cell > 0 ? cell : 0;
    result[i] = static_cast<std::int32_t>(above < 511 ? above : 511);
  }
  return result;
}

Rounder::Fit Rounder::fit(const Group& weights, float scale) const noexcept {
  const Cells at = cells(weights, scale);
  // Four partial sums, which every compiler can vectorise without changing the order.
  std::array<float, 4> wq{};
  std::array<float, 4> qq{};
  for (std::size_t i = 0; i < group_size; i += 4) {
    std::array<float, 4> levels;
    for (std::size_t j = 0; j < 4; ++j) levels[j] = level_of_[static_cast<std::size_t>(at[i + j])];
    for (std::size_t j = 0; j < 4; ++j) wq[j] += weights[i + j] * levels[j];
    for (std::size_t j = 0; j < 4; ++j) qq[j] += levels[j] * levels[j];
  }
  return {(wq[0] + wq[2]) + (wq[1] + wq[3]), (qq[0] + qq[2]) + (qq[1] + qq[3])};
}

/// With levels q the best scale is wq / qq, and it removes wq^2 / qq of the squared error.
float Rounder::search_scale(const Group& weights) const noexcept {
  const float largest = extreme(weights);
  float best_scale = 0;
  double best_gain = 0;
  for (const float landing : landings_) {
    const Fit tried = fit(weights, largest / landing);
    if (tried.qq == 0) continue;
    const float scale = tried.wq / tried.qq;
    if (const double gain = double{scale} * tried.wq; gain > best_gain) {
      best_gain = gain;
      best_scale = scale;
    }
  }
  return best_scale;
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
  const codec::TileLayout layout(target_.format, target_.rows, target_.columns);
  std::vector<float> values(layout.groups * group_size);
  std::vector<float> wanted(layout.groups);
  const auto group = [&](std::size_t g) {
    Group weights;
    std::copy_n(&values[g * group_size], group_size, weights.begin());
    return weights;
  };

  const std::size_t first = tile * codec::lanes;
  for (std::size_t row = first; row < std::min(first + codec::lanes, target_.rows); ++row) {
    codec::decode_row(source, row, values.data());
    // The bound is far above any real weight, and keeps the sums of products finite.
    if (!std::all_of(values.begin(), values.end(), [](float x) { return std::abs(x) < 1e30F; })) {
      return false;
    }
    for (std::size_t g = 0; g < layout.groups; ++g) wanted[g] = search_scale(group(g));
    const float row_scale = std::abs(extreme(wanted)) / 127;
    std::memcpy(out + layout.row_scales_at + row * sizeof(float), &row_scale, sizeof(float));

    for (std::size_t g = 0; g < layout.groups; ++g) {
      const Group weights = group(g);
      const std::int8_t multiple = choose_group_scale(weights, wanted[g], row_scale);
      const Cells at = cells(weights, static_cast<float>(multiple) * row_scale);
      codec::Levels codes;
      for (std::size_t i = 0; i < group_size; ++i) {
        codes[i] = code_of_[static_cast<std::size_t>(at[i])];
      }
      codec::write_codes(target_, out, row, g, codes);
      out[layout.group_scales_at + codec::group_scale_index(target_, row, g)] =
          static_cast<std::byte>(multiple);
    }
  }
  return true;
}

}  // namespace drywood
