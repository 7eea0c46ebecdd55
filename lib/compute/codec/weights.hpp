// The scalar definition of each weight format; docs/formats.md draws the layouts.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "codec/constants.hpp"
#include "drywood/backend.hpp"

namespace drywood::codec {

/// The integers that one row's codes in one group stand for.
using GroupValues = std::array<std::int8_t, group_size>;

int format_bits(WeightFormat format) noexcept;
bool is_quantized(WeightFormat format) noexcept;
/// The format with 4, 5, 6 or 8 bits. Throws for other widths.
WeightFormat quantized_format(int bits, const char* field = "bits");

/// Where the parts of a quantized matrix lie in its bytes: codes, group scales, then row scales.
struct TileLayout {
  TileLayout(WeightFormat format, std::size_t rows, std::size_t columns);

  std::size_t tiles;   ///< Of 16 rows.
  std::size_t groups;  ///< Of 32 columns.
  std::size_t group_scales_at;
  std::size_t row_scales_at;
  std::size_t bytes;  ///< Like both offsets, a multiple of 64.
};

/// Points `matrix`, whose format and shape are set, at bytes in that layout.
void attach_tiles(Matrix& matrix, const std::byte* bytes);

/// The index of a row's group in `Matrix::group_scales`.
std::size_t group_scale_index(const Matrix& matrix, std::size_t row, std::size_t group) noexcept;

GroupValues read_codebook_values(const Matrix& matrix, std::size_t row, std::size_t group) noexcept;

/// Stores one group into `codes`, which starts zeroed and has the shape of `matrix`. `values` are
/// codebook indices for `int4`, and the integers themselves otherwise. Rows of one tile share
/// bytes.
void write_codes(const Matrix& matrix, std::byte* codes, std::size_t row, std::size_t group,
                 const GroupValues& values) noexcept;

/// One row's `columns` weights as floats, from any format, with any conditioning undone.
void decode_row(const Matrix& matrix, std::size_t row, float* out) noexcept;

}  // namespace drywood::codec
