// Reading the safetensors container, which holds both Hugging Face weights and `.dw` models.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/file.hpp"
#include "format/json.hpp"

namespace drywood {

constexpr std::size_t max_tensors = 65536;

struct StoredTensor {
  std::string file;  ///< For messages.
  std::string dtype;
  std::vector<std::size_t> shape;
  SharedBytes data;  ///< At any alignment.
};

using TensorMap = std::map<std::string, StoredTensor, std::less<>>;

struct Safetensors {
  std::string_view header;  ///< The JSON text, inside the file's bytes.
  Json metadata;
  TensorMap tensors;
};

/// Checks that the tensors tile the file exactly, and reads none of their bytes.
Safetensors parse_safetensors(const SharedBytes& file, const std::string& name);

/// The tensors of a Hugging Face folder, from one file or from the shards that its index names.
TensorMap open_weight_files(const std::filesystem::path& folder, bool map);

}  // namespace drywood
