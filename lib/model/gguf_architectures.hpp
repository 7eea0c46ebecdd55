// The architectures of GGUF files, and the keys that are particular to each.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "format/gguf.hpp"

namespace drywood {

class GgufKeys;

struct GgufArchitecture {
  std::string_view name;
  std::string_view model_type;
  /// Adds to a Hugging Face config that already has the sizes and the RoPE, if there is more.
  void (*describe)(const GgufKeys& keys, Json& config) = nullptr;
  /// The keys that it follows and that others refuse, with a space between any two.
  std::string_view followed{};
  /// The converter reorders its queries and keys, so that RoPE's pairs are neighbours.
  bool interleaved = false;
  /// Without a pattern, the last of every so many layers has no window. 0 spares none.
  std::size_t window_period = 0;

  bool follows(std::string_view key) const;
};

/// Throws unless the metadata is that of a language model that we can run.
const GgufArchitecture& find_gguf_architecture(const Gguf& file);

/// Reads keys without the architecture's prefix. Messages name the file's own key.
class GgufKeys {
 public:
  explicit GgufKeys(const Gguf& file);

  const GgufArchitecture& architecture() const noexcept { return architecture_; }
  /// Without those at the end that only draft tokens.
  std::size_t layers() const noexcept { return layers_; }

  JsonField operator[](std::string_view name) const { return file_[full_name(name)]; }
  /// A required number from 1 on, and an optional one from 0 on.
  std::size_t size(std::string_view name, std::size_t most) const;
  std::size_t size_or_zero(std::string_view name, std::size_t most) const;
  /// A number from 0 on for each layer. The file has a list, or one number for all.
  std::vector<std::size_t> per_layer(std::string_view name, std::size_t most) const;
  /// 0 if there is none.
  std::size_t window() const { return size_or_zero("attention.sliding_window", UINT32_MAX); }
  std::vector<bool> window_layers() const;

  bool has(std::size_t layer, std::string_view tensor) const;

 private:
  std::string full_name(std::string_view name) const;

  const Gguf& file_;
  const GgufArchitecture& architecture_;
  std::size_t blocks_;
  std::size_t layers_;
};

}  // namespace drywood
