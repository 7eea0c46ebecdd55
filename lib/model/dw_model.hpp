// Writing a model as a `.dw` file. `load_dw` reads it back.
#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "model/model_impl.hpp"

namespace drywood {

/// Starts a file with everything of `model` but its matrices, whose tiles the caller appends in
/// order. `matrices` gives the format, shape, levels, span and column factors that each of
/// `model.matrices` will have. Neighbours that point to the same factors share them in the file.
std::unique_ptr<DwWriter> begin_dw(const std::filesystem::path& path, const ModelImpl& model,
                                   std::span<const Matrix> matrices);

/// The size of that file.
std::size_t dw_bytes(const ModelImpl& model, std::span<const Matrix> matrices);

/// Writes a quantized model whole. Its row scales need not lie with its codes.
void write_dw(const std::filesystem::path& path, const ModelImpl& model);

}  // namespace drywood
