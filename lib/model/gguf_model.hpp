// A GGUF file as a model.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "format/gguf.hpp"
#include "model/model_impl.hpp"

namespace drywood {

/// A matrix as the file stores it: one tensor, or a run of the rows of a fused one.
struct GgufMatrix {
  const GgufType* type = nullptr;
  std::size_t rows = 0;
  std::size_t columns = 0;
  SharedBytes stored;
  /// If not 0, this is the head size, and the file interleaves the two halves of each head's rows.
  std::size_t interleaved = 0;

  /// Rows are numbered in our order.
  const std::byte* row(std::size_t index) const noexcept;
  void decode_row(std::size_t index, float* out) const noexcept {
    type->decode(row(index), {out, columns});
  }
};

/// As `load_gguf`, but decodes no matrix: `model.matrices` have only their shapes, and the result
/// has what the file stores for each.
std::vector<GgufMatrix> index_gguf(ModelImpl& model, const Gguf& file);

/// As `load_folder`. Every matrix is decoded into memory, as f32.
void load_gguf(ModelImpl& model, const Gguf& file);

}  // namespace drywood
