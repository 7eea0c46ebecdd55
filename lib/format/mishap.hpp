// Recognises the things that people download by mistake.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace drywood {

/// Throws if `content` is empty, a Git LFS pointer, a web page or a known foreign format. Call it
/// only after the real parse has failed: a valid safetensors file can begin with any byte.
void reject_known_mishap(std::string_view content, std::string_view name);

/// Sizes are in bytes.
[[noreturn]] void fail_truncated(std::string_view name, std::uint64_t expected, std::size_t found);

}  // namespace drywood
