// Recognises the things that people download by mistake.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace drywood {

/// Throws if `content` is empty, a Git LFS pointer, a web page, an error body or a known foreign
/// format. Call it only after the real parse has failed: a valid safetensors file can begin with
/// any byte.
void reject_known_mishap(std::string_view content, std::string_view name);

/// The same for a safetensors or GGUF file, which no short text can be.
void reject_weights_mishap(std::string_view content, std::string_view name);

/// Sizes are in bytes.
[[noreturn]] void fail_truncated(std::string_view name, std::uint64_t expected, std::size_t found);

/// Throws if `folder` holds a GGUF file or an unfinished download, or is the parent of the hub
/// cache's snapshots. Call it once the folder has turned out to lack a file.
void reject_folder_mishap(const std::filesystem::path& folder);

/// Throws if `folder` has its weights only as a pickle checkpoint.
void reject_pickle_folder(const std::filesystem::path& folder);

/// Such as "[64, 32]", for a message about a tensor.
std::string shape_text(const std::vector<std::size_t>& shape);

}  // namespace drywood
