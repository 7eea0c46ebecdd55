// The scalar definition of each weight format; docs/formats.md draws the layouts.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "codec/constants.hpp"
#include "codec/scale_layout.hpp"
#include "drywood/backend.hpp"

namespace drywood::codec {

/// The integers that one row's codes in one group stand for.
using GroupValues = std::array<std::int8_t, group_size>;

int format_bits(WeightFormat format) noexcept;
bool is_quantized(WeightFormat format) noexcept;
/// Whether a code is an index into `Matrix::levels`, and not the value itself.
inline bool has_codebook(WeightFormat format) noexcept {
  return format == WeightFormat::int3 || format == WeightFormat::int4;
}
/// The format with 3, 4, 5, 6 or 8 bits. Throws for other widths.
WeightFormat quantized_format(int bits, const char* field = "bits");

/// Whether the matrix uses anything that format version 1 lacks.
bool needs_version_2(const Matrix& matrix) noexcept;
/// Why the settings of a quantized matrix do not go together, or null if they do.
const char* format_problem(const Matrix& matrix) noexcept;

/// Where the parts of a quantized matrix lie in its bytes: codes, group scales with any offsets,
/// any superblock scales, then row scales.
struct TileLayout {
  explicit TileLayout(const Matrix& matrix);
  /// With a byte for each group and no other scale or offset.
  TileLayout(WeightFormat format, std::size_t rows, std::size_t columns)
      : TileLayout(Matrix{.format = format, .rows = rows, .columns = columns}) {}

  std::size_t tiles;   ///< Of 16 rows.
  std::size_t groups;  ///< Of 32 columns.
  std::size_t group_scales_at;
  std::size_t superblock_scales_at;
  std::size_t row_scales_at;
  std::size_t bytes;  ///< Like the offsets, a multiple of 64.
};

/// Points `matrix`, whose format and shape are set, at bytes in that layout.
void attach_tiles(Matrix& matrix, const std::byte* bytes);

/// A scale multiplies the codebook values, and an offset is added to them.
enum class Term { scale, offset };

/// The index in `Matrix::group_scales` of the byte that holds a term of a row's group. `half` says
/// which 16 columns are meant, and matters only for `GroupScales::half_groups`.
std::size_t group_scale_index(const Matrix& matrix, std::size_t row, std::size_t group,
                              std::size_t half = 0, Term term = Term::scale) noexcept;
/// With `GroupScales::nibbles`, rows 8 to 15 of a tile have the high nibbles.
inline std::size_t scale_nibble_shift(std::size_t row) noexcept { return row % lanes / 8 * 4; }
/// The index in `Matrix::superblock_scales` of the factor on that term.
std::size_t superblock_scale_index(const Matrix& matrix, std::size_t row, std::size_t group,
                                   Term term = Term::scale) noexcept;

/// Where a matrix lacks a term, a group's offset is 0 and a superblock's scale is 1.
int read_group_scale(const Matrix& matrix, std::size_t row, std::size_t group, std::size_t half = 0,
                     Term term = Term::scale) noexcept;
float read_superblock_scale(const Matrix& matrix, std::size_t row, std::size_t group,
                            Term term = Term::scale) noexcept;

GroupValues read_codebook_values(const Matrix& matrix, std::size_t row, std::size_t group) noexcept;

/// Stores one group into `codes`, which starts zeroed and has the shape of `matrix`. `values` are
/// indices if the format has a codebook, and the integers themselves otherwise. Rows of one tile
/// share bytes.
void write_codes(const Matrix& matrix, std::byte* codes, std::size_t row, std::size_t group,
                 const GroupValues& values) noexcept;

/// One row's `columns` weights as floats, from any format, with any conditioning undone.
void decode_row(const Matrix& matrix, std::size_t row, float* out) noexcept;

}  // namespace drywood::codec
