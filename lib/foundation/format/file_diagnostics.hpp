// Explains why a file or folder is not a model, such as a Git LFS pointer or an unfinished
// download.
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
void reject_wrong_file(std::string_view content, std::string_view name);

/// The same where a safetensors or GGUF file is expected. It also refuses any short text.
void reject_wrong_weights_file(std::string_view content, std::string_view name);

/// Throws `corrupt` for a file that has `found` bytes but needs at least `expected`.
[[noreturn]] void fail_truncated(std::string_view name, std::uint64_t expected, std::size_t found);

/// Throws if `folder` holds a GGUF file or an unfinished download, or is the parent of the hub
/// cache's snapshots. Call it once the folder has turned out to lack a file.
void reject_wrong_folder(const std::filesystem::path& folder);

/// Throws if `folder` has its weights only as a pickle checkpoint.
void reject_pickle_folder(const std::filesystem::path& folder);

/// Such as "[64, 32]", for a message about a tensor.
std::string shape_text(const std::vector<std::size_t>& shape);

}  // namespace drywood
