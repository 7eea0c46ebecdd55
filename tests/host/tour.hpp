// One visit to each part of the library, through the public headers alone.
#pragma once

#include <filesystem>
#include <string>

namespace drywood::test {

enum class Tour {
  brief,
  thorough,  ///< Also calibrates, and runs the float model.
};

/// Quantizes the tiny model in `source`, runs it, saves and restores, and makes some mistakes.
/// Works in `folder`, which it creates and removes. Returns all results as text that names no path.
/// Throws if a call fails that should not.
std::string tour(const std::filesystem::path& source, const std::filesystem::path& folder,
                 Tour kind = Tour::brief);

}  // namespace drywood::test
