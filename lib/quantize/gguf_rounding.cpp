#include "quantize/gguf_rounding.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>
#include <vector>

namespace drywood {
namespace {

using codec::group_size;
using codec::nearest_integer;
using codec::Term;
static_assert(group_size == GgufGroup::size);

/// IQ4's codebook reaches -127. Of the divisors that bring it within our range, this one leaves its
/// most used entries nearest to integers.
constexpr float iq4_divisor = 4.42F;

/// The first of the values with the largest magnitude.
float first_peak(std::span<const float> values) noexcept {
  float peak = 0;
  for (const float value : values) peak = std::abs(value) > std::abs(peak) ? value : peak;
  return peak;
}

/// All integers in a range.
struct UniformCodebook {
  float lowest;
  float highest;

  float nearest(float value) const noexcept {
    const float whole = nearest_integer(value);
    const float raised = whole > lowest ? whole : lowest;
    return raised < highest ? raised : highest;
  }

  /// The squared error of rounding a group to multiples of `step`.
  float squared_error(const float* weights, float step) const noexcept {
    const float inverse = 1 / step;
    std::array<float, 4> sums{};  // A fixed order that compilers can vectorise.
    for (std::size_t i = 0; i < group_size; i += 4) {
      for (std::size_t j = 0; j < 4; ++j) {
        const float error = weights[i + j] - nearest(weights[i + j] * inverse) * step;
        sums[j] += error * error;
      }
    }
    return (sums[0] + sums[2]) + (sums[1] + sums[3]);
  }
};

/// The error is not smooth in the scale, and it dips where our step divides the file's step. So
/// this tries `trials` multiples of `unit`, from the smallest that clips no weight, and then twice
/// that smallest.
float best_group_scale(const float* weights, float unit, const UniformCodebook& codebook,
                       int trials) noexcept {
  const float finest = first_peak({weights, group_size}) / codebook.lowest / unit;
  const float first = std::max(std::floor(std::abs(finest)), 1.0F);
  float best = 0;
  float least = std::numeric_limits<float>::infinity();
  const auto attempt = [&](float size) {
    if (size > 127) return;
    const float scale = std::copysign(size, finest);
    const float error = codebook.squared_error(weights, scale * unit);
    if (error < least) std::tie(least, best) = std::pair(error, scale);
  };
  for (int trial = 0; trial < trials; ++trial) attempt(first + static_cast<float>(trial));
  attempt(std::max(nearest_integer(2 * std::abs(finest)), 1.0F));
  return best;
}

bool has_superblocks(const GgufType& type) noexcept {
  return type.block_weights == codec::superblock_size;
}
bool has_wide_table(const GgufType& type) noexcept { return type.value(0) < -codec::codebook_bias; }

/// What is subtracted from the type's values, and made up for by the offsets. Our 5-bit values are
/// signed. And offsets that must be rounded anyway lose less when they are near zero.
int centre_of(const GgufType& type) noexcept {
  const bool stays = !type.has_offsets || (has_superblocks(type) && type.bits <= 4);
  return stays ? 0 : 1 << (type.bits - 1);
}

/// The scales or the offsets of one row: a multiple for each half group, and a unit for each run of
/// `per_unit` of them.
struct RowTerm {
  std::size_t per_unit;
  std::vector<float> units{};
  std::vector<float> multiples{};

  void add(const GgufGroup::Term& term) {
    if (multiples.size() % per_unit == 0) units.push_back(term.unit);
    for (const int multiple : term.multiples) multiples.push_back(static_cast<float>(multiple));
  }
};

float nearest_multiple(float wanted, float unit) noexcept {
  return unit == 0 ? 0 : nearest_integer(std::clamp(wanted / unit, -128.0F, 127.0F));
}

/// The unit whose multiples come nearest to `wanted`. The first that is tried is exact for powers
/// of two within a factor of 128, which is what MXFP4 has.
float best_unit(std::span<const float> wanted) noexcept {
  const float peak = first_peak(wanted);
  float best = 0;
  float least = std::numeric_limits<float>::infinity();
  for (int top = 128; top > 100 && least > 0 && peak != 0; --top) {
    const float unit = peak / static_cast<float>(-top);
    float error = 0;
    for (const float x : wanted) {
      const float miss = (x - nearest_multiple(x, unit) * unit) / peak;
      error += miss * miss;
    }
    if (error < least) std::tie(least, best) = std::pair(error, unit);
  }
  return best;
}

RowTerm fitted_term(std::span<const float> wanted, std::size_t per_unit) {
  RowTerm term{per_unit};
  for (std::size_t first = 0; first < wanted.size(); first += per_unit) {
    const std::span run = wanted.subspan(first, std::min(per_unit, wanted.size() - first));
    const float unit = term.units.emplace_back(best_unit(run));
    for (const float x : run) term.multiples.push_back(nearest_multiple(x, unit));
  }
  return term;
}

/// The factor on a group's scale that best makes up for a rounded table. It is otherwise 1, but 0
/// for a group of zeros, whose scale may be anything.
float table_correction(const GgufType& type, const Matrix& target, const GgufGroup& group) {
  int products = 0;
  int squares = 0;
  for (const std::int8_t code : group.codes) {
    const int theirs = type.value(code) - centre_of(type);
    const int ours =
        type.table != nullptr ? int{target.levels[static_cast<std::uint8_t>(code)]} : theirs;
    products += theirs * ours;
    squares += ours * ours;
  }
  return squares > 0 ? static_cast<float>(products) / static_cast<float>(squares) : 0;
}

/// A power of two that brings the largest unit to the top of f16's range. So a unit that was an f16
/// stays exact, and any other is far from subnormal.
float superblock_row_scale(const RowTerm& scales, const RowTerm& offsets) noexcept {
  const float peak =
      std::max(codec::largest_magnitude(scales.units), codec::largest_magnitude(offsets.units));
  return peak > 0 ? std::ldexp(1.0F, std::max(std::ilogb(peak) - 14, -126)) : 0;
}

}  // namespace

Matrix form_that_keeps_codes(const GgufType& type, bool superblocks) {
  Matrix form{.format = codec::quantized_format(std::max(type.bits, 3)),
              .scaling = type.half_groups ? GroupScales::half_groups : GroupScales::bytes,
              .superblocks = superblocks || type.has_offsets ||
                             (has_superblocks(type) && !has_wide_table(type)),
              .group_offsets = type.has_offsets};
  // Inputs that are not rotated need short spans: on SmolLM2 1.7B, spans of 64 add 2% to a Q4_K_M
  // file's divergence, and spans of 256 add 20%. Spans of 32 gain little more, and are slower.
  if (form.superblocks) form.span = 2 * group_size;
  if (type.table == nullptr) return form;
  const float divisor = has_wide_table(type) ? iq4_divisor : 1;
  std::ranges::transform(*type.table, form.levels.begin(), [&](int value) {
    return static_cast<std::int8_t>(
        nearest_integer(static_cast<float>(value - centre_of(type)) / divisor));
  });
  return form;
}

bool keeps_codes(const GgufType& type, const Matrix& target) {
  if (!can_keep_codes(type)) return false;
  const Matrix form = form_that_keeps_codes(type, target.superblocks);
  return target.format == form.format && (type.table == nullptr || target.levels == form.levels) &&
         target.scaling == form.scaling && target.superblocks == form.superblocks &&
         target.group_offsets == form.group_offsets && target.column_factors == nullptr;
}

bool has_inexact_rows(const GgufMatrix& source, bool superblocks) {
  const std::size_t groups = source.columns / group_size;
  const std::size_t per_unit = superblocks ? codec::superblock_groups : groups;
  const auto spread = [&](std::size_t row, std::size_t first, std::size_t count, bool skips_zeros) {
    int lowest = 255;
    int highest = 0;
    for (std::size_t g = first; g < std::min(first + count, groups); ++g) {
      const auto is_zero = [&](std::int8_t code) { return source.type->value(code) == 0; };
      if (skips_zeros && std::ranges::all_of(source.group(row, g).codes, is_zero)) continue;
      lowest = std::min(lowest, source.exponent(row, g));
      highest = std::max(highest, source.exponent(row, g));
    }
    return highest - lowest;
  };
  // The codes are read only where the exponents alone do not settle it.
  const auto exceeds = [&](std::size_t row, std::size_t first, std::size_t count, int most) {
    return spread(row, first, count, false) > most && spread(row, first, count, true) > most;
  };
  // Multiples reach from -1 to -128, and the units of superblocks from 2^14 down to 2^-24.
  for (std::size_t row = 0; row < source.rows; ++row) {
    if (superblocks && exceeds(row, 0, groups, 38)) return true;
    for (std::size_t first = 0; first < groups; first += per_unit) {
      if (exceeds(row, first, per_unit, 7)) return true;
    }
  }
  return false;
}

void copy_codes(const GgufMatrix& source, std::size_t from, const Matrix& target,
                const codec::TileWriter& writer, std::size_t to) {
  const GgufType& type = *source.type;
  const std::size_t groups = source.columns / group_size;
  const std::size_t per_unit = 2 * (target.superblocks ? codec::superblock_groups : groups);
  const int centre = centre_of(type);
  const bool same_scales = has_superblocks(type) && !has_wide_table(type);
  const bool same_offsets = same_scales && centre == 0;

  RowTerm scales{per_unit};
  RowTerm offsets{per_unit};
  std::vector<float> wanted_scales;
  std::vector<float> wanted_offsets;
  for (std::size_t g = 0; g < groups; ++g) {
    GgufGroup group = source.group(from, g);
    if (same_scales) {
      scales.add(group.scale);
    } else {
      wanted_scales.insert(wanted_scales.end(), 2,
                           group.scale.at(0) * table_correction(type, target, group));
    }
    if (same_offsets) {
      offsets.add(group.offset);
    } else if (type.has_offsets) {
      wanted_offsets.insert(wanted_offsets.end(), 2,
                            group.offset.at(0) + static_cast<float>(centre) * group.scale.at(0));
    }
    if (type.table == nullptr) {
      for (std::int8_t& code : group.codes) code = static_cast<std::int8_t>(code - centre);
    }
    writer.write_codes(to, g, group.codes);
  }
  if (!same_scales) scales = fitted_term(wanted_scales, per_unit);
  if (!same_offsets) offsets = fitted_term(wanted_offsets, per_unit);

  const float row_scale =
      target.superblocks ? superblock_row_scale(scales, offsets) : scales.units[0];
  writer.write_row_scale(to, row_scale);
  const auto write = [&](const RowTerm& values, Term term) {
    for (std::size_t i = 0; i < values.multiples.size(); ++i) {
      writer.write_group_scale(to, i / 2, values.multiples[i], i % 2, term);
    }
    for (std::size_t i = 0; i < values.units.size() && target.superblocks && row_scale > 0; ++i) {
      writer.write_superblock(to, i, values.units[i] / row_scale, term);
    }
  };
  write(scales, Term::scale);
  if (target.group_offsets) write(offsets, Term::offset);
}

void round_onto_grid(std::span<const float> values, const Matrix& target,
                     const codec::TileWriter& writer, std::size_t to) {
  const int bits = codec::format_bits(target.format);
  const auto half = static_cast<float>(1 << (bits - 1));
  const UniformCodebook codebook{std::max(-half, -127.0F), half - 1};
  const bool search = bits < 8;  // A long search gains little at 8 bits.
  // The largest group gets this as its smallest scale. A search needs room for larger ones below
  // 127.
  const float top = search ? 100 : 127;
  const float unit = std::abs(first_peak(values) / codebook.lowest) / top;
  writer.write_row_scale(to, unit);
  for (std::size_t g = 0; g < values.size() / group_size; ++g) {
    const float* weights = &values[g * group_size];
    const float scale = unit > 0 ? best_group_scale(weights, unit, codebook, search ? 32 : 3) : 0;
    const float inverse = unit > 0 ? 1 / (scale * unit) : 0;
    codec::GroupValues codes;
    for (std::size_t i = 0; i < group_size; ++i) {
      codes[i] = static_cast<std::int8_t>(codebook.nearest(weights[i] * inverse));
    }
    writer.write_group(to, g, codes, scale);
  }
}

}  // namespace drywood
