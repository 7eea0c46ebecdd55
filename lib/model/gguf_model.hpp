// A GGUF file as a model.
#pragma once

#include <vector>

#include "format/gguf.hpp"
#include "model/gguf_matrix.hpp"
#include "model/model_impl.hpp"

namespace drywood {

/// As `load_gguf`, but decodes no matrix: `model.matrices` have only their shapes, and the result
/// has what the file stores for each.
std::vector<GgufMatrix> index_gguf(ModelImpl& model, const Gguf& file);

/// As `load_folder`. Every matrix is decoded into memory, as f32.
void load_gguf(ModelImpl& model, const Gguf& file);

}  // namespace drywood
