// Storing rounded weights in the tiled layout of a quantized matrix.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>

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
inline std::size_t tile_bytes(const Matrix& matrix) {
  return TileLayout(matrix.format, matrix.rows, matrix.columns).bytes;
}

/// Threads may write different tiles of 16 rows, but not different rows of one tile.
class TileWriter {
 public:
  /// `target` gives the format and shape, and must outlive this. `out` has its zeroed bytes.
  TileWriter(const Matrix& target, std::byte* out)
      : target_(target), layout_(target.format, target.rows, target.columns), out_(out) {}

  void write_row_scale(std::size_t row, float scale) const noexcept {
    std::memcpy(out_ + layout_.row_scales_at + row * sizeof scale, &scale, sizeof scale);
  }

  /// `scale` is the group's, an integer within ±127.
  void write_group(std::size_t row, std::size_t group, const GroupValues& codes,
                   float scale) const noexcept {
    write_codes(target_, out_, row, group, codes);
    out_[layout_.group_scales_at + group_scale_index(target_, row, group)] =
        static_cast<std::byte>(static_cast<std::int8_t>(scale));
  }

 private:
  const Matrix& target_;
  TileLayout layout_;
  std::byte* out_;
};

}  // namespace drywood::codec
