#include "codec/weights.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "base/checked.hpp"
#include "base/compiler.hpp"
#include "base/exact_math.hpp"
#include "base/memory.hpp"
#include "codec/scalar.hpp"

namespace drywood::codec {
namespace {

static_assert(std::endian::native == std::endian::little, "files are used in place");

constexpr std::size_t half_tile = lanes / 2 * quad;  // One quad of 8 rows, a byte each.

std::size_t block_bytes(WeightFormat format) noexcept {
  return lanes * group_size * static_cast<std::size_t>(format_bits(format)) / 8;
}

std::size_t block_index(const Matrix& matrix, std::size_t row, std::size_t group) noexcept {
  return row / lanes * ceil_div(matrix.columns, group_size) + group;
}

/// A block is 16 vectors of 32 values: vector 2k holds quad k of rows 0-7, and 2k+1 of rows 8-15.
struct Place {
  Place(std::size_t row, std::size_t column) noexcept
      : vector(column / quad * 2 + row % lanes / 8), byte(row % 8 * quad + column % quad) {}

  std::size_t nibble_byte() const noexcept { return vector / 2 * half_tile + byte; }
  std::size_t nibble_shift() const noexcept { return vector % 2 * 4; }
  /// At 3 bits, the last two quads lie in the top bits of the nibbles of three others each.
  bool in_top_bits() const noexcept { return vector / 2 >= 6; }
  std::size_t top_bit_byte(std::size_t bit) const noexcept {
    return ((vector / 2 - 6) * 3 + bit) * half_tile + byte;
  }
  /// At 5 bits the nibbles are followed by two vectors, with a bit for each quad.
  std::size_t fifth_byte() const noexcept { return (8 + vector % 2) * half_tile + byte; }
  std::size_t fifth_shift() const noexcept { return vector / 2; }
  /// At 6 bits, four vectors are packed into three: the fourth lies in the top two bits of the
  /// other three.
  bool scattered() const noexcept { return vector % 4 == 3; }
  std::size_t sextet_byte(std::size_t part) const noexcept {
    return (vector / 4 * 3 + part) * half_tile + byte;
  }
  std::size_t octet_byte() const noexcept { return vector * half_tile + byte; }

  std::size_t vector;
  std::size_t byte;
};

unsigned read_triplet(const std::uint8_t* block, const Place& at) noexcept {
  if (!at.in_top_bits()) return block[at.nibble_byte()] >> at.nibble_shift() & 7U;
  const auto bit = [&](std::size_t i) {
    return (block[at.top_bit_byte(i)] >> (at.nibble_shift() + 3) & 1U) << i;
  };
  return bit(0) | bit(1) | bit(2);
}

void write_triplet(std::byte* block, const Place& at, std::byte code) noexcept {
  if (!at.in_top_bits()) {
    block[at.nibble_byte()] |= code << at.nibble_shift();
    return;
  }
  for (std::size_t i = 0; i < 3; ++i) {
    block[at.top_bit_byte(i)] |= (code >> i & std::byte{1}) << (at.nibble_shift() + 3);
  }
}

/// The least and the greatest value that a code can stand for.
std::pair<int, int> value_range(const Matrix& matrix) noexcept {
  const int bits = format_bits(matrix.format);
  if (!has_codebook(matrix.format)) return {-(1 << (bits - 1)), (1 << (bits - 1)) - 1};
  const auto [low, high] =
      std::minmax_element(matrix.levels.begin(), matrix.levels.begin() + (1 << bits));
  return {*low, *high};
}

int read_sextet(const std::uint8_t* block, const Place& at) noexcept {
  if (!at.scattered()) return block[at.sextet_byte(at.vector % 4)] & 63;
  return block[at.sextet_byte(0)] >> 6 | block[at.sextet_byte(1)] >> 6 << 2 |
         block[at.sextet_byte(2)] >> 6 << 4;
}

/// `step` is in elements. Inlined, so that the usual step of 1 is a constant.
DRYWOOD_ALWAYS_INLINE inline void decode_floats(const Matrix& matrix, std::size_t first,
                                                std::size_t step, float* out) noexcept {
  const std::size_t columns = matrix.columns;
  const auto read = [data = matrix.data, first, step](std::size_t column, auto bits) {
    std::memcpy(&bits, data + (first + column * step) * sizeof bits, sizeof bits);
    return bits;
  };
  if (matrix.format == WeightFormat::f32) {
    for (std::size_t c = 0; c < columns; ++c) out[c] = read(c, float{});
  } else if (matrix.format == WeightFormat::f16) {
    for (std::size_t c = 0; c < columns; ++c) out[c] = exact::from_half(read(c, std::uint16_t{}));
  } else {
    for (std::size_t c = 0; c < columns; ++c) {
      out[c] = std::bit_cast<float>(std::uint32_t{read(c, std::uint16_t{})} << 16);
    }
  }
}

void decode_float_row(const Matrix& matrix, std::size_t row, float* out) noexcept {
  if (matrix.column_stride != 0) return decode_floats(matrix, row, matrix.column_stride, out);
  decode_floats(matrix, row * matrix.columns, 1, out);
}

}  // namespace

int format_bits(WeightFormat format) noexcept {
  switch (format) {
    case WeightFormat::f32: return 32;
    case WeightFormat::f16:
    case WeightFormat::bf16: return 16;
    case WeightFormat::int3: return 3;
    case WeightFormat::int4: return 4;
    case WeightFormat::int5: return 5;
    case WeightFormat::int6: return 6;
    case WeightFormat::int8: return 8;
  }
  return 0;
}

bool is_quantized(WeightFormat format) noexcept { return format_bits(format) <= 8; }

WeightFormat quantized_format(int bits, const char* field) {
  for (const auto format : {WeightFormat::int3, WeightFormat::int4, WeightFormat::int5,
                            WeightFormat::int6, WeightFormat::int8}) {
    if (format_bits(format) == bits) return format;
  }
  fail(ErrorCode::invalid_argument, "{}: expected 3, 4, 5, 6 or 8, found {}", field, bits);
}

bool needs_version_2(const Matrix& matrix) noexcept {
  return matrix.format == WeightFormat::int3 || matrix.scaling != GroupScales::bytes ||
         matrix.superblocks;
}

const char* format_problem(const Matrix& matrix) noexcept {
  const bool three = matrix.format == WeightFormat::int3;
  const bool nibbles = matrix.scaling == GroupScales::nibbles;
  const auto [low, high] = value_range(matrix);
  if ((three || nibbles) && (low < -narrow_reach || high >= narrow_reach)) {
    return "3 bits and nibble scales need values from -16 to 15";
  }
  for (const std::int8_t scale : matrix.scale_levels) {
    if (nibbles &&
        !(std::in_range<std::int8_t>(low * scale) && std::in_range<std::int8_t>(high * scale))) {
      return "each value times each nibble scale must fit a signed byte";
    }
  }
  if (matrix.scaling == GroupScales::half_groups && !three && matrix.format != WeightFormat::int6) {
    return "scales for half groups need 3 or 6 bits";
  }
  if (matrix.group_offsets && (nibbles || !matrix.superblocks)) {
    return "group offsets need superblocks, and scales of a byte";
  }
  if (matrix.superblocks && superblock_size % matrix.span != 0) {
    return "superblocks need a span that divides 256";
  }
  return nullptr;
}

TileLayout::TileLayout(const Matrix& matrix)
    : tiles(ceil_div(matrix.rows, lanes)),
      groups(ceil_div(matrix.columns, group_size)),
      group_scales_at(checked_mul(checked_mul(tiles, groups), block_bytes(matrix.format))),
      superblock_scales_at(checked_add(
          group_scales_at, round_up(tiles * groups * group_scale_step(matrix), cache_line))),
      row_scales_at(checked_add(
          superblock_scales_at,
          matrix.superblocks
              ? round_up(superblock_at(matrix, tiles, 0) * sizeof(std::uint16_t), cache_line)
              : 0)),
      bytes(checked_add(row_scales_at, tiles * lanes * sizeof(float))) {}

void attach_tiles(Matrix& matrix, const std::byte* bytes) {
  const TileLayout layout(matrix);
  matrix.data = bytes;
  matrix.group_scales = reinterpret_cast<const std::int8_t*>(bytes + layout.group_scales_at);
  matrix.superblock_scales =
      matrix.superblocks
          ? reinterpret_cast<const std::uint16_t*>(bytes + layout.superblock_scales_at)
          : nullptr;
  matrix.row_scales = reinterpret_cast<const float*>(bytes + layout.row_scales_at);
}

std::size_t group_scale_index(const Matrix& matrix, std::size_t row, std::size_t group,
                              std::size_t half, Term term) noexcept {
  const std::size_t first = block_index(matrix, row, group) * group_scale_step(matrix) +
                            (term == Term::offset ? term_bytes(matrix) : 0);
  if (matrix.scaling == GroupScales::nibbles) return first + row % (lanes / 2);
  return first + (matrix.scaling == GroupScales::half_groups ? half * lanes : 0) + row % lanes;
}

std::size_t superblock_scale_index(const Matrix& matrix, std::size_t row, std::size_t group,
                                   Term term) noexcept {
  return superblock_at(matrix, row / lanes, group) + (term == Term::offset ? lanes : 0) +
         row % lanes;
}

int read_group_scale(const Matrix& matrix, std::size_t row, std::size_t group, std::size_t half,
                     Term term) noexcept {
  if (term == Term::offset && !matrix.group_offsets) return 0;
  const std::int8_t stored = matrix.group_scales[group_scale_index(matrix, row, group, half, term)];
  if (matrix.scaling != GroupScales::nibbles) return stored;
  return matrix.scale_levels[static_cast<std::uint8_t>(stored) >> scale_nibble_shift(row) & 15U];
}

float read_superblock_scale(const Matrix& matrix, std::size_t row, std::size_t group,
                            Term term) noexcept {
  if (!(term == Term::offset ? matrix.group_offsets : matrix.superblocks)) return 1;
  return exact::from_half(
      matrix.superblock_scales[superblock_scale_index(matrix, row, group, term)]);
}

GroupValues read_codebook_values(const Matrix& matrix, std::size_t row,
                                 std::size_t group) noexcept {
  const auto* block = reinterpret_cast<const std::uint8_t*>(matrix.data) +
                      block_index(matrix, row, group) * block_bytes(matrix.format);
  GroupValues levels{};
  for (std::size_t c = 0; c < group_size; ++c) {
    const Place at(row, c);
    if (matrix.format == WeightFormat::int4) {
      levels[c] = matrix.levels[block[at.nibble_byte()] >> at.nibble_shift() & 15U];
    } else if (matrix.format == WeightFormat::int3) {
      levels[c] = matrix.levels[read_triplet(block, at)];
    } else if (matrix.format == WeightFormat::int5) {
      const int fifth = block[at.fifth_byte()] >> at.fifth_shift() & 1;
      const int nibble = block[at.nibble_byte()] >> at.nibble_shift() & 15;
      levels[c] = static_cast<std::int8_t>(16 * fifth + nibble - 16);
    } else if (matrix.format == WeightFormat::int6) {
      levels[c] = static_cast<std::int8_t>(read_sextet(block, at) - codebook_bias);
    } else {
      levels[c] = static_cast<std::int8_t>(block[at.octet_byte()]);
    }
  }
  return levels;
}

void write_codes(const Matrix& matrix, std::byte* codes, std::size_t row, std::size_t group,
                 const GroupValues& values) noexcept {
  const WeightFormat format = matrix.format;
  std::byte* block = codes + block_index(matrix, row, group) * block_bytes(format);
  for (std::size_t c = 0; c < group_size; ++c) {
    const Place at(row, c);
    const auto value = static_cast<std::byte>(values[c]);
    if (format == WeightFormat::int4) {
      block[at.nibble_byte()] |= value << at.nibble_shift();
    } else if (format == WeightFormat::int3) {
      write_triplet(block, at, value);
    } else if (format == WeightFormat::int5) {
      block[at.nibble_byte()] |= (value & std::byte{15}) << at.nibble_shift();
      block[at.fifth_byte()] |= static_cast<std::byte>(values[c] >= 0) << at.fifth_shift();
    } else if (format == WeightFormat::int8) {
      block[at.octet_byte()] = value;
    } else if (const auto biased = static_cast<std::byte>(values[c] + codebook_bias);
               at.scattered()) {
      for (std::size_t part = 0; part < 3; ++part) {
        block[at.sextet_byte(part)] |= biased >> (2 * part) << 6;
      }
    } else {
      block[at.sextet_byte(at.vector % 4)] |= biased;
    }
  }
}

void decode_row(const Matrix& matrix, std::size_t row, float* out) noexcept {
  if (!is_quantized(matrix.format)) return decode_float_row(matrix, row, out);
  for (std::size_t group = 0; group * group_size < matrix.columns; ++group) {
    const GroupValues levels = read_codebook_values(matrix, row, group);
    const float scale_unit = read_superblock_scale(matrix, row, group);
    const float offset_unit = read_superblock_scale(matrix, row, group, Term::offset);
    const std::size_t first = group * group_size;
    std::array<float, group_size> weights;
    for (std::size_t half = 0; half < 2; ++half) {
      const int scale = read_group_scale(matrix, row, group, half);
      const float offset =
          static_cast<float>(read_group_scale(matrix, row, group, half, Term::offset)) *
          offset_unit;
      for (std::size_t c = half * half_group; c < (half + 1) * half_group; ++c) {
        weights[c] =
            (static_cast<float>(levels[c] * scale) * scale_unit + offset) * matrix.row_scales[row];
      }
    }
    const float* factors = matrix.column_factors;
    if (factors != nullptr) hadamard_rotate(weights);
    for (std::size_t c = 0; c < std::min(group_size, matrix.columns - first); ++c) {
      out[first + c] = factors != nullptr ? weights[c] * factors[first + c] : weights[c];
    }
  }
}

}  // namespace drywood::codec
