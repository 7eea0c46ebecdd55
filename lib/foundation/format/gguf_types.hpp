// The tensor types of GGUF files, and the numbers that their bytes stand for.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace drywood {

/// 32 weights of a block type. Weight i is `scales[i / 16] * value - offset`, where the value is
/// the code itself or, if the type has a table, the code's entry in it.
struct GgufGroup {
  static constexpr std::size_t size = 32;
  std::array<std::int8_t, size> codes{};
  std::array<float, 2> scales{};
  float offset = 0;
};

struct GgufType {
  using Table = std::array<std::int8_t, 16>;

  std::uint32_t id;
  std::string_view name;
  std::size_t block_weights;
  std::size_t block_bytes;
  /// Reads one group of a block. Null for the float types.
  GgufGroup (*unpack)(const std::uint8_t* block, std::size_t group) noexcept = nullptr;
  const Table* table = nullptr;  ///< A type that has one has no offset, and one scale a group.

  bool quantized() const noexcept { return unpack != nullptr; }
  std::size_t row_bytes(std::size_t columns) const noexcept {
    return columns / block_weights * block_bytes;
  }

  /// Group `index` of a quantized row.
  GgufGroup group(const std::byte* row, std::size_t index) const noexcept;
  /// The first `out.size()` weights of a row, which must be whole blocks.
  void decode(const std::byte* row, std::span<float> out) const noexcept;
};

/// Null for a type that is not supported.
const GgufType* find_gguf_type(std::uint32_t id) noexcept;

/// Throws `unsupported`, naming this type and those there are. `where` begins the message.
[[noreturn]] void refuse_gguf_type(std::uint32_t id, std::string_view where);

}  // namespace drywood
