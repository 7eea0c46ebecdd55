#include "format/gguf_types.hpp"

#include <bit>
#include <cmath>
#include <cstring>

#include "base/error.hpp"
#include "base/exact_math.hpp"
#include "format/gguf_grids.hpp"

namespace drywood {
namespace {

using Block = const std::uint8_t*;

constexpr GgufType::Table counting_table{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
constexpr GgufType::Table q3_table{-4, -3, -2, -1, 0, 1, 2, 3};
constexpr GgufType::Table even_table{-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7};
constexpr GgufType::Table iq4_table{-127, -104, -83, -65, -49, -35, -22, -10,
                                    1,    13,   25,  38,  53,  69,  89,  113};
constexpr GgufType::Table iq3_xxs_table{-31, -26, -22, -18, -14, -10, -6, -2,
                                        2,   6,   10,  14,  18,  22,  26, 31};
constexpr GgufType::Table iq3_s_table{-15, -13, -11, -9, -7, -5, -3, -1, 1, 3, 5, 7, 9, 11, 13, 15};
/// Twice the 4-bit floats (E2M1).
constexpr GgufType::Table mxfp4_table{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

template <class T>
T unaligned(Block at) noexcept {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

float half_at(Block at) noexcept { return exact::from_half(unaligned<std::uint16_t>(at)); }

GgufGroup::Term whole_group(float unit, int multiple) noexcept {
  return {unit, {multiple, multiple}};
}

/// Byte j of `nibbles` holds codes j and j + 16, and bit j of `fifth_bits` belongs to code j.
GgufGroup from_nibbles(float scale, float offset, Block nibbles, std::uint32_t fifth_bits = 0,
                       int zero = 0) noexcept {
  GgufGroup out{.scale = {scale}, .offset = {offset}};
  for (std::size_t j = 0; j < GgufGroup::size; ++j) {
    const int low = nibbles[j % 16] >> (j / 16 * 4) & 15;
    out.codes[j] = static_cast<std::int8_t>(low + ((fifth_bits >> j & 1) != 0 ? 16 : 0) - zero);
  }
  return out;
}

GgufGroup unpack_4_0(Block block, std::size_t) noexcept {
  return from_nibbles(half_at(block), 0, block + 2);
}

GgufGroup unpack_4_1(Block block, std::size_t) noexcept {
  return from_nibbles(half_at(block), half_at(block + 2), block + 4);
}

GgufGroup unpack_5_0(Block block, std::size_t) noexcept {
  return from_nibbles(half_at(block), 0, block + 6, unaligned<std::uint32_t>(block + 2), 16);
}

GgufGroup unpack_5_1(Block block, std::size_t) noexcept {
  return from_nibbles(half_at(block), half_at(block + 2), block + 8,
                      unaligned<std::uint32_t>(block + 4));
}

GgufGroup unpack_8_0(Block block, std::size_t) noexcept {
  GgufGroup out{.scale = {half_at(block)}};
  std::memcpy(out.codes.data(), block + 2, GgufGroup::size);
  return out;
}

/// Q4_K and Q5_K begin with an f16 scale and an f16 minimum. 12 bytes follow, with a 6-bit
/// multiplier of each for each of the 8 groups.
GgufGroup from_superblock(Block block, std::size_t group, Block nibbles) noexcept {
  const Block six = block + 4 + group % 4;
  const int multiple = group < 4 ? six[0] & 63 : (six[8] & 15) | six[0] >> 6 << 4;
  const int minimum = group < 4 ? six[4] & 63 : six[8] >> 4 | six[4] >> 6 << 4;
  GgufGroup out{.scale = whole_group(half_at(block), multiple),
                .offset = whole_group(-half_at(block + 2), minimum)};
  for (std::size_t j = 0; j < GgufGroup::size; ++j) {
    out.codes[j] = static_cast<std::int8_t>(nibbles[group / 2 * 32 + j] >> (group % 2 * 4) & 15);
  }
  return out;
}

GgufGroup unpack_4_k(Block block, std::size_t group) noexcept {
  return from_superblock(block, group, block + 16);
}

GgufGroup unpack_5_k(Block block, std::size_t group) noexcept {
  GgufGroup out = from_superblock(block, group, block + 48);
  for (std::size_t j = 0; j < GgufGroup::size; ++j) {
    out.codes[j] = static_cast<std::int8_t>(out.codes[j] | (block[16 + j] >> group & 1) << 4);
  }
  return out;
}

GgufGroup unpack_6_k(Block block, std::size_t group) noexcept {
  const Block low = block + group / 4 * 64 + group % 2 * 32;
  const Block high = block + 128 + group / 4 * 32;
  const std::size_t quarter = group % 4;
  const Block multiples = block + 192 + 2 * group;
  GgufGroup out{
      .scale = {half_at(block + 208),
                {unaligned<std::int8_t>(multiples), unaligned<std::int8_t>(multiples + 1)}}};
  for (std::size_t j = 0; j < GgufGroup::size; ++j) {
    const int code = (low[j] >> (quarter / 2 * 4) & 15) | (high[j] >> (2 * quarter) & 3) << 4;
    out.codes[j] = static_cast<std::int8_t>(code - 32);
  }
  return out;
}

/// IQ4_XS has an f16 scale, the top two bits of 8 multipliers, their low nibbles, and then the
/// groups as in Q4_0.
GgufGroup unpack_4_xs(Block block, std::size_t group) noexcept {
  const int multiple = (block[4 + group / 2] >> (group % 2 * 4) & 15) |
                       (unaligned<std::uint16_t>(block + 2) >> (2 * group) & 3) << 4;
  GgufGroup out = from_nibbles(0, 0, block + 8 + 16 * group);
  out.scale = whole_group(half_at(block), multiple - 32);
  return out;
}

/// In Q2_K and Q3_K, each 32 bytes hold two bits of each code of four groups.
GgufGroup from_bit_pairs(Block pairs, std::size_t group) noexcept {
  GgufGroup out;
  for (std::size_t j = 0; j < GgufGroup::size; ++j) {
    out.codes[j] = static_cast<std::int8_t>(pairs[group / 4 * 32 + j] >> (group % 4 * 2) & 3);
  }
  return out;
}

/// Q2_K has a byte with two multipliers for each half group, the codes, an f16 scale and an f16
/// minimum.
GgufGroup unpack_2_k(Block block, std::size_t group) noexcept {
  GgufGroup out = from_bit_pairs(block + 16, group);
  const Block both = block + 2 * group;
  out.scale = {half_at(block + 80), {both[0] & 15, both[1] & 15}};
  out.offset = {-half_at(block + 82), {both[0] >> 4, both[1] >> 4}};
  return out;
}

/// Q3_K has the codes' third bits, their other bits, the low nibbles of 16 multipliers, their top
/// two bits, and an f16 scale.
GgufGroup unpack_3_k(Block block, std::size_t group) noexcept {
  GgufGroup out = from_bit_pairs(block + 32, group);
  for (std::size_t j = 0; j < GgufGroup::size; ++j) {
    out.codes[j] = static_cast<std::int8_t>(out.codes[j] | (block[j] >> group & 1) << 2);
  }
  const auto multiple = [&](std::size_t i) {
    return ((block[96 + i % 8] >> (i / 8 * 4) & 15) | (block[104 + i % 4] >> (i / 4 * 2) & 3)
                                                          << 4) -
           32;
  };
  out.scale = {half_at(block + 108), {multiple(2 * group), multiple(2 * group + 1)}};
  return out;
}

/// A group of an IQ3 type is eight points of a grid. Bit k of `ninth_bits` belongs to the index of
/// point k, and bit j of `signs` makes weight j negative.
GgufGroup from_grid(std::string_view grid, Block indices, unsigned ninth_bits,
                    std::uint32_t signs) noexcept {
  GgufGroup out;
  for (std::size_t j = 0; j < GgufGroup::size; ++j) {
    const std::size_t point = indices[j / 4] | (ninth_bits >> (j / 4) & 1U) << 8;
    const int rank = grid[4 * point + j % 4] - '0';
    out.codes[j] = static_cast<std::int8_t>((signs >> j & 1) != 0 ? 7 - rank : 8 + rank);
  }
  return out;
}

/// IQ3_XXS has an f16 scale, the indices, and for each group a word with 7 signs for each 8 weights
/// and a multiplier. The eighth sign makes the number of negative weights even.
GgufGroup unpack_3_xxs(Block block, std::size_t group) noexcept {
  const auto word = unaligned<std::uint32_t>(block + 66 + 4 * group);
  std::uint32_t signs = 0;
  for (std::size_t i = 0; i < 4; ++i) {
    const std::uint32_t seven = word >> (7 * i) & 127U;
    signs |= (seven | (static_cast<unsigned>(std::popcount(seven)) & 1U) << 7) << (8 * i);
  }
  GgufGroup out = from_grid(iq3_xxs_grid, block + 2 + 8 * group, 0, signs);
  out.scale = whole_group(half_at(block) / 2, static_cast<int>(word >> 28) * 2 + 1);
  return out;
}

/// IQ3_S has an f16 scale, the indices, their ninth bits, the signs, and 8 multipliers.
GgufGroup unpack_3_s(Block block, std::size_t group) noexcept {
  GgufGroup out = from_grid(iq3_s_grid, block + 2 + 8 * group, block[66 + group],
                            unaligned<std::uint32_t>(block + 74 + 4 * group));
  out.scale = whole_group(half_at(block), (block[106 + group / 2] >> (group % 2 * 4) & 15) * 2 + 1);
  return out;
}

/// MXFP4 has an exponent with the bias 127, and then the codes as in Q4_0.
GgufGroup unpack_mxfp4(Block block, std::size_t) noexcept {
  return from_nibbles(std::ldexp(1.0F, block[0] - 128), 0, block + 1);
}

constexpr std::array<GgufType, 18> gguf_types{{
    {gguf_f32, "F32", 1, 4},
    {gguf_f16, "F16", 1, 2},
    {gguf_bf16, "BF16", 1, 2},
    {8, "Q8_0", 32, 34, unpack_8_0, 8},
    {2, "Q4_0", 32, 18, unpack_4_0, 4, &even_table},
    {3, "Q4_1", 32, 20, unpack_4_1, 4, &counting_table, true},
    {6, "Q5_0", 32, 22, unpack_5_0, 5},
    {7, "Q5_1", 32, 24, unpack_5_1, 5, nullptr, true},
    {10, "Q2_K", 256, 84, unpack_2_k, 2, &counting_table, true, true},
    {11, "Q3_K", 256, 110, unpack_3_k, 3, &q3_table, false, true},
    {12, "Q4_K", 256, 144, unpack_4_k, 4, &counting_table, true},
    {13, "Q5_K", 256, 176, unpack_5_k, 5, nullptr, true},
    {14, "Q6_K", 256, 210, unpack_6_k, 6, nullptr, false, true},
    {18, "IQ3_XXS", 256, 98, unpack_3_xxs, 4, &iq3_xxs_table},
    {21, "IQ3_S", 256, 110, unpack_3_s, 4, &iq3_s_table},
    {20, "IQ4_NL", 32, 18, unpack_4_0, 4, &iq4_table},
    {23, "IQ4_XS", 256, 136, unpack_4_xs, 4, &iq4_table},
    {gguf_mxfp4, "MXFP4", 32, 17, unpack_mxfp4, 4, &mxfp4_table},
}};

constexpr std::array<std::pair<std::uint32_t, std::string_view>, 17> other_gguf_types{{
    {9, "Q8_1"},
    {15, "Q8_K"},
    {16, "IQ2_XXS"},
    {17, "IQ2_XS"},
    {19, "IQ1_S"},
    {22, "IQ2_S"},
    {24, "I8"},
    {25, "I16"},
    {26, "I32"},
    {27, "I64"},
    {28, "F64"},
    {29, "IQ1_M"},
    {31, "Q4_0_4_4"},
    {32, "Q4_0_4_8"},
    {34, "TQ1_0"},
    {35, "TQ2_0"},
    {33, "Q4_0_8_8"},
}};

}  // namespace

GgufGroup GgufType::group(const std::byte* row, std::size_t index) const noexcept {
  const std::size_t groups = block_weights / GgufGroup::size;
  return unpack(reinterpret_cast<Block>(row) + index / groups * block_bytes, index % groups);
}

void GgufType::decode(const std::byte* row, std::span<float> out) const noexcept {
  if (!quantized()) {
    for (std::size_t i = 0; i < out.size(); ++i) {
      const Block at = reinterpret_cast<Block>(row) + i * block_bytes;
      out[i] = id == gguf_f32 ? unaligned<float>(at)
               : id == gguf_f16
                   ? half_at(at)
                   : std::bit_cast<float>(std::uint32_t{unaligned<std::uint16_t>(at)} << 16);
    }
    return;
  }
  for (std::size_t first = 0; first < out.size(); first += GgufGroup::size) {
    decode(group(row, first / GgufGroup::size), &out[first]);
  }
}

void GgufType::decode(const GgufGroup& group, float* out) const noexcept {
  for (std::size_t j = 0; j < GgufGroup::size; ++j) {
    out[j] = group.scale.at(j / 16) * static_cast<float>(value(group.codes[j])) +
             group.offset.at(j / 16);
  }
}

const GgufType* find_gguf_type(std::uint32_t id) noexcept {
  for (const GgufType& type : gguf_types) {
    if (type.id == id) return &type;
  }
  return nullptr;
}

void refuse_gguf_type(std::uint32_t id, std::string_view where) {
  std::string name = format_text("number {}", id);
  for (const auto& [other, spelling] : other_gguf_types) {
    if (other == id) name = spelling;
  }
  std::string known;
  for (const GgufType& type : gguf_types) {
    known += format_text("{}{}", known.empty() ? "" : ", ", type.name);
  }
  fail(ErrorCode::unsupported,
       "{} has the type {}, which is not supported. Use a Q4_0, Q4_K_M or Q8_0 file. Supported: {}",
       where, name, known);
}

}  // namespace drywood
