// Bringing the rows of a GGUF matrix into our formats. Weights that were rounded once lie on a
// grid, and lose far less if ours lines up with it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "model/gguf_model.hpp"
#include "quantize/rounding.hpp"

namespace drywood {

class BlockRounder {
 public:
  /// The format, shape and levels for `rows` rows of `source`.
  static Matrix target_for(const GgufMatrix& source, WeightFormat format, std::size_t rows);
  static bool keeps_codes(const GgufType& type, WeightFormat format) noexcept;

  /// Both must outlive the rounder.
  BlockRounder(const GgufMatrix& source, const Matrix& target);

  /// As `Rounder::round_tile`.
  bool round_tile(std::size_t tile, std::byte* out) const;
  /// Row `from` of the source becomes row `to` of the target.
  bool round_row(std::size_t from, std::size_t to, std::byte* out) const;

 private:
  void keep_codes(const std::byte* stored, std::span<const float> values, std::size_t to,
                  std::byte* out) const;
  void match_grid(std::span<const float> values, std::size_t to, std::byte* out) const;
  void write_group(std::size_t row, std::size_t group, const codec::Levels& codes, float multiple,
                   std::byte* out) const noexcept;
  void write_row_scale(std::size_t row, float scale, std::byte* out) const noexcept;

  const GgufMatrix& source_;
  const Matrix& target_;
  codec::TileLayout layout_;
  Rounder plain_;
};

}  // namespace drywood
