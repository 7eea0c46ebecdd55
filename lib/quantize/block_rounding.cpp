#include "quantize/block_rounding.hpp"
#include "base/finite.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <tuple>
#include <vector>

namespace drywood {
namespace {

using codec::group_size;
static_assert(group_size == GgufGroup::size);

/// IQ4's table reaches -127. Of the divisors that bring it within our levels, this one leaves the
/// much-used entries nearest to integers.
constexpr float iq4_divisor = 4.42F;

float nearest_integer(float value) noexcept {
  return value + codec::rounding_shift - codec::rounding_shift;
}

float signed_peak(std::span<const float> values) noexcept {
  float peak = 0;
  for (const float value : values) peak = std::abs(value) > std::abs(peak) ? value : peak;
  return peak;
}

/// Evenly spaced levels.
struct EvenLevels {
  float lowest;
  float highest;

  float nearest(float value) const noexcept {
    const float level = nearest_integer(value);
    const float raised = level > lowest ? level : lowest;
    return raised < highest ? raised : highest;
  }

  /// The squared error of rounding a group to multiples of `step`.
  float error(const float* weights, float step) const noexcept {
    const float inverse = 1 / step;
    std::array<float, 4> sums{};  // A fixed order that compilers can vectorise.
    for (std::size_t i = 0; i < group_size; i += 4) {
      for (std::size_t j = 0; j < 4; ++j) {
        const float miss = weights[i + j] - nearest(weights[i + j] * inverse) * step;
        sums[j] += miss * miss;
      }
    }
    return (sums[0] + sums[2]) + (sums[1] + sums[3]);
  }
};

/// The error jumps about from one scale to the next, and dips where our step divides the file's.
/// So this tries `trials` multiples of `unit` from the finest that fits, and then the doubled one.
float best_multiple(const float* weights, float unit, const EvenLevels& levels,
                    int trials) noexcept {
  const float finest = signed_peak({weights, group_size}) / levels.lowest / unit;
  const float first = std::max(std::floor(std::abs(finest)), 1.0F);
  float best = 0;
  float least = std::numeric_limits<float>::infinity();
  const auto attempt = [&](float size) {
    if (size > 127) return;
    const float multiple = std::copysign(size, finest);
    const float error = levels.error(weights, multiple * unit);
    if (error < least) std::tie(least, best) = std::pair(error, multiple);
  };
  for (int trial = 0; trial < trials; ++trial) attempt(first + static_cast<float>(trial));
  attempt(std::max(nearest_integer(2 * std::abs(finest)), 1.0F));
  return best;
}

}  // namespace

bool BlockRounder::keeps_codes(const GgufType& type, WeightFormat format) noexcept {
  return type.table != nullptr && format == WeightFormat::int4;
}

Matrix BlockRounder::target_for(const GgufMatrix& source, WeightFormat format, std::size_t rows) {
  Matrix target{
      .format = format, .rows = rows, .columns = source.columns, .levels = default_levels};
  if (keeps_codes(*source.type, format)) {
    target.levels = *source.type->table;
    if (target.levels.front() >= -codec::level_bias) return target;
    for (std::int8_t& level : target.levels) {
      level = static_cast<std::int8_t>(nearest_integer(static_cast<float>(level) / iq4_divisor));
    }
  }
  return target;
}

BlockRounder::BlockRounder(const GgufMatrix& source, const Matrix& target)
    : source_(source),
      target_(target),
      layout_(target.format, target.rows, target.columns),
      plain_(target) {}

bool BlockRounder::round_tile(std::size_t tile, std::byte* out) const {
  const std::size_t first = tile * codec::lanes;
  for (std::size_t row = first; row < std::min(first + codec::lanes, target_.rows); ++row) {
    if (!round_row(row, row, out)) return false;
  }
  return true;
}

bool BlockRounder::round_row(std::size_t from, std::size_t to, std::byte* out) const {
  std::vector<float> values(layout_.groups * group_size);
  source_.decode_row(from, values.data());
  const bool keep = keeps_codes(*source_.type, target_.format);
  if (!source_.type->quantized() || (target_.format == WeightFormat::int4 && !keep)) {
    return plain_.round_row(values, to, out);
  }
  if (!all_finite(values)) {
    return false;
  }
  if (keep) {
    keep_codes(source_.row(from), values, to, out);
  } else {
    match_grid(values, to, out);
  }
  return true;
}

void BlockRounder::keep_codes(const std::byte* stored, std::span<const float> values,
                              std::size_t to, std::byte* out) const {
  std::vector<codec::Levels> codes(layout_.groups);
  std::vector<float> wanted(layout_.groups);
  for (std::size_t g = 0; g < layout_.groups; ++g) {
    codes[g] = source_.type->group(stored, g).codes;
    float products = 0;
    float squares = 0;
    for (std::size_t i = 0; i < group_size; ++i) {
      const float level = target_.levels[static_cast<std::uint8_t>(codes[g][i])];
      products += level * values[g * group_size + i];
      squares += level * level;
    }
    wanted[g] = squares > 0 ? products / squares : 0;
  }
  const float unit = std::abs(signed_peak(wanted)) / 127;
  write_row_scale(to, unit, out);
  for (std::size_t g = 0; g < layout_.groups; ++g) {
    write_group(to, g, codes[g], unit > 0 ? nearest_integer(wanted[g] / unit) : 0, out);
  }
}

void BlockRounder::match_grid(std::span<const float> values, std::size_t to, std::byte* out) const {
  const int bits = codec::format_bits(target_.format);
  const auto half = static_cast<float>(1 << (bits - 1));
  const EvenLevels levels{std::max(-half, -127.0F), half - 1};
  // A long search gains little at 8 bits, or for Q5_0, all of whose levels we have too.
  const bool search = bits < 8 && source_.type->name != "Q5_0";
  // The largest group gets this multiple at its finest. A search needs coarser ones to choose from.
  const float top = search ? 100 : 127;
  const float unit = std::abs(signed_peak(values) / levels.lowest) / top;
  write_row_scale(to, unit, out);
  for (std::size_t g = 0; g < layout_.groups; ++g) {
    const float* weights = &values[g * group_size];
    const float multiple = unit > 0 ? best_multiple(weights, unit, levels, search ? 32 : 3) : 0;
    const float inverse = unit > 0 ? 1 / (multiple * unit) : 0;
    codec::Levels codes;
    for (std::size_t i = 0; i < group_size; ++i) {
      codes[i] = static_cast<std::int8_t>(levels.nearest(weights[i] * inverse));
    }
    write_group(to, g, codes, multiple, out);
  }
}

void BlockRounder::write_group(std::size_t row, std::size_t group, const codec::Levels& codes,
                               float multiple, std::byte* out) const noexcept {
  codec::write_codes(target_, out, row, group, codes);
  out[layout_.group_scales_at + codec::group_scale_index(target_, row, group)] =
      static_cast<std::byte>(static_cast<std::int8_t>(multiple));
}

void BlockRounder::write_row_scale(std::size_t row, float scale, std::byte* out) const noexcept {
  std::memcpy(out + layout_.row_scales_at + row * sizeof scale, &scale, sizeof scale);
}

}  // namespace drywood
