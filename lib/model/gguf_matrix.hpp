// A matrix in one of GGUF's types, as its file stores it.
#pragma once

#include <cstddef>

#include "base/file.hpp"
#include "format/gguf_types.hpp"

namespace drywood {

/// One tensor, or some of the rows of a fused or stacked one. Rows are numbered in our order.
struct GgufMatrix {
  const GgufType* type = nullptr;
  std::size_t rows = 0;
  std::size_t columns = 0;
  SharedBytes stored{};  ///< From its first row to its last.
  /// If not 0, this is the head size, and the file interleaves the two halves of each head's rows.
  std::size_t interleaved = 0;
  std::size_t run = 0;  ///< As in `TensorPlace`.
  /// Only for MXFP4 in a Hugging Face folder, where `stored` has just the codes: 16 bytes a group.
  SharedBytes exponents{};

  std::size_t stored_row(std::size_t row) const noexcept;
  /// For a quantized type.
  GgufGroup group(std::size_t row, std::size_t index) const noexcept;
  /// For MXFP4: a group's scale is 2 to the power of this, less 128.
  int exponent(std::size_t row, std::size_t index) const noexcept;
  void decode_row(std::size_t row, float* out) const noexcept;
};

}  // namespace drywood
