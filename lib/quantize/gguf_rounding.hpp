// Storing the rows of a quantized GGUF matrix, whose weights already lie on a grid.
#pragma once

#include <span>

#include "codec/tile_writer.hpp"
#include "model/gguf_matrix.hpp"

namespace drywood {

/// Whether some format can take over this type's codes, so that at most scales are rounded.
inline bool can_keep_codes(const GgufType& type) noexcept {
  return type.quantized() && type.bits < 8;
}

/// That format, without a shape. It has superblocks if the type needs them, or with `superblocks`.
Matrix form_that_keeps_codes(const GgufType& type, bool superblocks = false);

/// Whether `target` has such a form.
bool keeps_codes(const GgufType& type, const Matrix& target);

/// For MXFP4: whether the scales of some row lie too far apart for such a form to hold them
/// exactly.
bool has_inexact_rows(const GgufMatrix& source, bool superblocks);

/// Row `from` of `source` becomes row `to` of such a target.
void copy_codes(const GgufMatrix& source, std::size_t from, const Matrix& target,
                const codec::TileWriter& writer, std::size_t to);

/// Rounds a decoded row to 5, 6 or 8 bits, with steps that line up with the file's if they can.
void round_onto_grid(std::span<const float> values, const Matrix& target,
                     const codec::TileWriter& writer, std::size_t to);

}  // namespace drywood
