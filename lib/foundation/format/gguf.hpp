// Reading the GGUF container, versions 2 and 3.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.hpp"
#include "format/gguf_types.hpp"
#include "format/json.hpp"

namespace drywood {

struct GgufTensor {
  std::string file;  ///< For messages.
  std::uint32_t type_id = 0;
  const GgufType* type = nullptr;  ///< Null, with no data, if the type is not supported.
  std::vector<std::size_t> shape;  ///< As in safetensors: the length of a row comes last.
  SharedBytes data;                ///< At any alignment.
};

/// A list in the metadata. It stays in the file, because a vocabulary is too long for a `Json`.
struct GgufList {
  std::uint32_t type = 0;
  std::size_t size = 0;
  SharedBytes data;
};

struct Gguf {
  std::string name;  ///< For messages.
  Json metadata;     ///< An object with the keys as they are, in which every list is empty.
  std::map<std::string, GgufList, std::less<>> lists;
  std::map<std::string, GgufTensor, std::less<>> tensors;

  JsonField operator[](std::string_view key) const { return JsonField(metadata, name)[key]; }

  /// These throw if the key is missing or holds something else. The strings lie in the file.
  std::vector<std::string_view> strings(std::string_view key) const;
  std::vector<double> numbers(std::string_view key) const;
};

/// One file, which may be one part of a model. Checks that the tensors lie inside it and apart,
/// and reads none of their bytes.
Gguf parse_gguf(const SharedBytes& file, const std::string& name);

/// As many of the keys as the first bytes of a file hold, and no tensors. It never fails on them.
Gguf parse_gguf_start(const SharedBytes& start, const std::string& name);

/// Whether `path` is a file that begins as GGUF does, or is named so.
bool is_gguf(const std::filesystem::path& path);

/// A file and, if it is any part of a split model, the other parts beside it.
Gguf open_gguf(const std::filesystem::path& path, bool map);

}  // namespace drywood
