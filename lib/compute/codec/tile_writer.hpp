// Storing rounded weights in the tiled layout of a quantized matrix.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>

#include "base/exact_math.hpp"
#include "codec/weights.hpp"

namespace drywood::codec {

/// Ties go to even. The value must be below 2^22 in magnitude.
inline float nearest_integer(float value) noexcept {
  return value + rounding_shift - rounding_shift;
}

inline float largest_magnitude(std::span<const float> values) noexcept {
  float largest = 0;
  for (const float value : values) largest = std::max(largest, std::abs(value));
  return largest;
}

/// The size of a quantized matrix of this format and shape.
inline std::size_t tile_bytes(const Matrix& matrix) { return TileLayout(matrix).bytes; }

/// Threads may write different tiles of 16 rows, but not different rows of one tile.
class TileWriter {
 public:
  /// `target` gives the format and shape, and must outlive this. `out` has its zeroed bytes.
  TileWriter(const Matrix& target, std::byte* out) : target_(target), layout_(target), out_(out) {}

  void write_row_scale(std::size_t row, float scale) const noexcept {
    std::memcpy(out_ + layout_.row_scales_at + row * sizeof scale, &scale, sizeof scale);
  }

  /// Rounds `scale` to f16.
  void write_superblock(std::size_t row, std::size_t superblock, float scale,
                        Term term = Term::scale) const noexcept {
    const std::uint16_t bits = exact::to_half(scale);
    const std::size_t index =
        superblock_scale_index(target_, row, superblock * superblock_groups, term);
    std::memcpy(out_ + layout_.superblock_scales_at + index * sizeof bits, &bits, sizeof bits);
  }

  /// `scale` is that of the group or of its first half: a signed byte, and with nibbles one of the
  /// target's `scale_levels`.
  void write_group(std::size_t row, std::size_t group, const GroupValues& codes,
                   float scale) const noexcept {
    write_codes(row, group, codes);
    write_group_scale(row, group, scale);
  }

  void write_codes(std::size_t row, std::size_t group, const GroupValues& codes) const noexcept {
    codec::write_codes(target_, out_, row, group, codes);
  }

  void write_group_scale(std::size_t row, std::size_t group, float scale, std::size_t half = 0,
                         Term term = Term::scale) const noexcept {
    const auto value = static_cast<std::int8_t>(scale);
    std::byte& stored =
        out_[layout_.group_scales_at + group_scale_index(target_, row, group, half, term)];
    if (target_.scaling == GroupScales::nibbles) {
      const auto index =
          std::ranges::find(target_.scale_levels, value) - target_.scale_levels.begin();
      stored |= static_cast<std::byte>(index) << scale_nibble_shift(row);
    } else {
      stored = static_cast<std::byte>(value);
    }
  }

 private:
  const Matrix& target_;
  TileLayout layout_;
  std::byte* out_;
};

}  // namespace drywood::codec
