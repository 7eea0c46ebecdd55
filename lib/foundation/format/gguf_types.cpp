#include "format/gguf_types.hpp"

#include <bit>
#include <cstring>

#include "base/error.hpp"
#include "base/exact_math.hpp"

namespace drywood {
namespace {

using Block = const std::uint8_t*;

constexpr std::uint32_t gguf_f32 = 0;
constexpr std::uint32_t gguf_f16 = 1;

constexpr GgufType::Table even_table{-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7};
constexpr GgufType::Table iq4_table{-127, -104, -83, -65, -49, -35, -22, -10,
                                    1,    13,   25,  38,  53,  69,  89,  113};

template <class T>
T unaligned(Block at) noexcept {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

float half_at(Block at) noexcept { return exact::from_half(unaligned<std::uint16_t>(at)); }

/// Byte j of `nibbles` holds codes j and j + 16, and bit j of `fifth_bits` belongs to code j.
GgufGroup from_nibbles(float scale, float offset, Block nibbles, std::uint32_t fifth_bits = 0,
                       int zero = 0) noexcept {
  GgufGroup out{.scales = {scale, scale}, .offset = offset};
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
  return from_nibbles(half_at(block), -half_at(block + 2), block + 4);
}

GgufGroup unpack_5_0(Block block, std::size_t) noexcept {
  return from_nibbles(half_at(block), 0, block + 6, unaligned<std::uint32_t>(block + 2), 16);
}

GgufGroup unpack_5_1(Block block, std::size_t) noexcept {
  return from_nibbles(half_at(block), -half_at(block + 2), block + 8,
                      unaligned<std::uint32_t>(block + 4));
}

GgufGroup unpack_8_0(Block block, std::size_t) noexcept {
  const float scale = half_at(block);
  GgufGroup out{.scales = {scale, scale}};
  std::memcpy(out.codes.data(), block + 2, GgufGroup::size);
  return out;
}

/// Q4_K and Q5_K begin with an f16 scale and an f16 minimum. 12 bytes follow, with a 6-bit
/// multiplier of each for each of the 8 groups.
GgufGroup from_superblock(Block block, std::size_t group, Block nibbles) noexcept {
  const Block six = block + 4 + group % 4;
  const int multiple = group < 4 ? six[0] & 63 : (six[8] & 15) | six[0] >> 6 << 4;
  const int minimum = group < 4 ? six[4] & 63 : six[8] >> 4 | six[4] >> 6 << 4;
  const float scale = half_at(block) * static_cast<float>(multiple);
  GgufGroup out{.scales = {scale, scale},
                .offset = half_at(block + 2) * static_cast<float>(minimum)};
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
  GgufGroup out;
  for (std::size_t half = 0; half < 2; ++half) {
    const auto multiple = unaligned<std::int8_t>(block + 192 + 2 * group + half);
    out.scales[half] = half_at(block + 208) * static_cast<float>(multiple);
  }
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
  return from_nibbles(half_at(block) * static_cast<float>(multiple - 32), 0,
                      block + 8 + 16 * group);
}

constexpr std::array<GgufType, 13> gguf_types{{
    {gguf_f32, "F32", 1, 4},
    {gguf_f16, "F16", 1, 2},
    {30, "BF16", 1, 2},
    {8, "Q8_0", 32, 34, unpack_8_0},
    {2, "Q4_0", 32, 18, unpack_4_0, &even_table},
    {3, "Q4_1", 32, 20, unpack_4_1},
    {6, "Q5_0", 32, 22, unpack_5_0},
    {7, "Q5_1", 32, 24, unpack_5_1},
    {12, "Q4_K", 256, 144, unpack_4_k},
    {13, "Q5_K", 256, 176, unpack_5_k},
    {14, "Q6_K", 256, 210, unpack_6_k},
    {20, "IQ4_NL", 32, 18, unpack_4_0, &iq4_table},
    {23, "IQ4_XS", 256, 136, unpack_4_xs, &iq4_table},
}};

constexpr std::array<std::pair<std::uint32_t, std::string_view>, 22> other_gguf_types{{
    {9, "Q8_1"},      {10, "Q2_K"},     {11, "Q3_K"},     {15, "Q8_K"},  {16, "IQ2_XXS"},
    {17, "IQ2_XS"},   {18, "IQ3_XXS"},  {19, "IQ1_S"},    {21, "IQ3_S"}, {22, "IQ2_S"},
    {24, "I8"},       {25, "I16"},      {26, "I32"},      {27, "I64"},   {28, "F64"},
    {29, "IQ1_M"},    {31, "Q4_0_4_4"}, {32, "Q4_0_4_8"}, {34, "TQ1_0"}, {35, "TQ2_0"},
    {33, "Q4_0_8_8"}, {39, "MXFP4"},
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
    GgufGroup part = group(row, first / GgufGroup::size);
    if (table != nullptr) {
      for (std::int8_t& code : part.codes) code = (*table)[static_cast<std::uint8_t>(code)];
    }
    for (std::size_t j = 0; j < GgufGroup::size; ++j) {
      out[first + j] = part.scales[j / 16] * static_cast<float>(part.codes[j]) - part.offset;
    }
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
