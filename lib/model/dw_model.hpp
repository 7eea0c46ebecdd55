// Writing a model as a `.dw` file. `load_dw` reads it back.
#pragma once

#include <filesystem>
#include <functional>
#include <span>

#include "model/model_impl.hpp"

namespace drywood {

/// Whether any matrix needs format version 2. Other models are written as version 1, which every
/// release opens.
bool needs_version_2(const ModelImpl& model) noexcept;

/// Fills the zeroed `tiles` of `ModelImpl::matrices[index]`. It is called for each, in order.
using TileSource = std::function<void(std::size_t index, std::span<std::byte> tiles)>;

/// A `DraftHead` as a file holds it, or none if it has no tokens.
struct StoredDraftHead {
  std::size_t tokens = 0;
  std::vector<std::byte> bytes{};
};

/// Writes a model whose matrices need only a format, a shape, a codebook, a span and column
/// factors. Matrices that point to the same factors share them in the file. Returns its size.
std::uint64_t write_dw(const std::filesystem::path& path, const ModelImpl& model,
                       const TileSource& source, const StoredDraftHead& head = {});

/// The size of that file.
std::size_t dw_bytes(const ModelImpl& model);

/// Writes a model whose matrices have data. Their row scales need not lie with their codes.
std::uint64_t write_dw(const std::filesystem::path& path, const ModelImpl& model,
                       const StoredDraftHead& head = {});

}  // namespace drywood
