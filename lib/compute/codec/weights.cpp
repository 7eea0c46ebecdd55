#include "codec/weights.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/checked.hpp"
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

int read_sextet(const std::uint8_t* block, const Place& at) noexcept {
  if (!at.scattered()) return block[at.sextet_byte(at.vector % 4)] & 63;
  return block[at.sextet_byte(0)] >> 6 | block[at.sextet_byte(1)] >> 6 << 2 |
         block[at.sextet_byte(2)] >> 6 << 4;
}

/// `step` is in elements. Inlined, so that the usual step of 1 is a constant.
[[gnu::always_inline]] inline void decode_floats(const Matrix& matrix, std::size_t first,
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
    case WeightFormat::int4: return 4;
    case WeightFormat::int5: return 5;
    case WeightFormat::int6: return 6;
    case WeightFormat::int8: return 8;
  }
  return 0;
}

bool is_quantized(WeightFormat format) noexcept { return format_bits(format) <= 8; }

WeightFormat quantized_format(int bits, const char* field) {
  for (const auto format :
       {WeightFormat::int4, WeightFormat::int5, WeightFormat::int6, WeightFormat::int8}) {
    if (format_bits(format) == bits) return format;
  }
  fail(ErrorCode::invalid_argument, "{}: expected 4, 5, 6 or 8, found {}", field, bits);
}

TileLayout::TileLayout(WeightFormat format, std::size_t rows, std::size_t columns)
    : tiles(ceil_div(rows, lanes)),
      groups(ceil_div(columns, group_size)),
      group_scales_at(checked_mul(checked_mul(tiles, groups), block_bytes(format))),
      row_scales_at(checked_add(group_scales_at, round_up(tiles * groups * lanes, cache_line))),
      bytes(checked_add(row_scales_at, tiles * lanes * sizeof(float))) {}

void attach_tiles(Matrix& matrix, const std::byte* bytes) {
  const TileLayout layout(matrix.format, matrix.rows, matrix.columns);
  matrix.data = bytes;
  matrix.group_scales = reinterpret_cast<const std::int8_t*>(bytes + layout.group_scales_at);
  matrix.row_scales = reinterpret_cast<const float*>(bytes + layout.row_scales_at);
}

std::size_t group_scale_index(const Matrix& matrix, std::size_t row, std::size_t group) noexcept {
  return block_index(matrix, row, group) * lanes + row % lanes;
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
    const std::int8_t scale = matrix.group_scales[group_scale_index(matrix, row, group)];
    const std::size_t first = group * group_size;
    std::array<float, group_size> weights;
    for (std::size_t c = 0; c < group_size; ++c) {
      weights[c] = static_cast<float>(levels[c] * scale) * matrix.row_scales[row];
    }
    const float* factors = matrix.column_factors;
    if (factors != nullptr) hadamard_rotate(weights);
    for (std::size_t c = 0; c < std::min(group_size, matrix.columns - first); ++c) {
      out[first + c] = factors != nullptr ? weights[c] * factors[first + c] : weights[c];
    }
  }
}

}  // namespace drywood::codec
