// The strides of a matrix's scales. The functions are always inlined, so the files that are
// compiled for one instruction set can include this header.
#pragma once

#include "base/compiler.hpp"
#include "codec/constants.hpp"
#include "drywood/backend.hpp"

namespace drywood::codec {

constexpr std::size_t superblock_groups = superblock_size / group_size;

/// The bytes of a block's group scales. Its offsets, if any, follow them and take as many.
DRYWOOD_ALWAYS_INLINE constexpr std::size_t term_bytes(const Matrix& matrix) noexcept {
  if (matrix.scaling == GroupScales::nibbles) return lanes / 2;
  return matrix.scaling == GroupScales::half_groups ? 2 * lanes : lanes;
}

/// How far apart blocks lie in `Matrix::group_scales`.
DRYWOOD_ALWAYS_INLINE constexpr std::size_t group_scale_step(const Matrix& matrix) noexcept {
  return term_bytes(matrix) * (matrix.group_offsets ? 2 : 1);
}

/// How far apart a tile's superblocks lie in `Matrix::superblock_scales`.
DRYWOOD_ALWAYS_INLINE constexpr std::size_t superblock_step(const Matrix& matrix) noexcept {
  return lanes * (matrix.group_offsets ? 2 : 1);
}

/// The index in `Matrix::superblock_scales` of the 16 scales that cover a tile's group.
DRYWOOD_ALWAYS_INLINE constexpr std::size_t superblock_at(const Matrix& matrix, std::size_t tile,
                                                          std::size_t group) noexcept {
  const std::size_t in_row = (matrix.columns + superblock_size - 1) / superblock_size;
  return (tile * in_row + group / superblock_groups) * superblock_step(matrix);
}

}  // namespace drywood::codec
