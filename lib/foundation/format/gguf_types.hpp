// The tensor types of GGUF files, and the numbers that their bytes stand for.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace drywood {

/// 32 weights of a block type. Weight i is `scale.at(i / 16) * value + offset.at(i / 16)`, where
/// the value is the code itself or, if the type has a table, the code's entry in it.
struct GgufGroup {
  static constexpr std::size_t size = 32;

  /// A float for the whole block, times an integer for each half of the group.
  struct Term {
    float unit = 0;
    std::array<int, 2> multiples{1, 1};

    float at(std::size_t half) const noexcept { return unit * static_cast<float>(multiples[half]); }
  };

  std::array<std::int8_t, size> codes{};
  Term scale{};
  Term offset{};
};

// The ids of the types that safetensors files have too.
constexpr std::uint32_t gguf_f32 = 0;
constexpr std::uint32_t gguf_f16 = 1;
constexpr std::uint32_t gguf_bf16 = 30;
constexpr std::uint32_t gguf_mxfp4 = 39;

struct GgufType {
  using Table = std::array<std::int8_t, 16>;

  std::uint32_t id;
  std::string_view name;
  std::size_t block_weights;
  std::size_t block_bytes;
  /// Reads one group of a block. Null for the float types.
  GgufGroup (*unpack)(const std::uint8_t* block, std::size_t group) noexcept = nullptr;
  int bits = 0;                  ///< Of a code as `unpack` gives it.
  const Table* table = nullptr;  ///< For all codes of up to 4 bits.
  bool has_offsets = false;      ///< Then the values count from 0.
  bool half_groups = false;      ///< Whether the halves of a group differ in their multiples.

  int value(std::int8_t code) const noexcept {
    return table != nullptr ? (*table)[static_cast<std::uint8_t>(code)] : code;
  }
  bool quantized() const noexcept { return unpack != nullptr; }
  std::size_t row_bytes(std::size_t columns) const noexcept {
    return columns / block_weights * block_bytes;
  }

  /// Group `index` of a quantized row.
  GgufGroup group(const std::byte* row, std::size_t index) const noexcept;
  /// The first `out.size()` weights of a row, which must be whole blocks.
  void decode(const std::byte* row, std::span<float> out) const noexcept;
  void decode(const GgufGroup& group, float* out) const noexcept;
};

/// Null for a type that is not supported.
const GgufType* find_gguf_type(std::uint32_t id) noexcept;

/// Throws `unsupported`, naming this type and those there are. `where` begins the message.
[[noreturn]] void refuse_gguf_type(std::uint32_t id, std::string_view where);

}  // namespace drywood
