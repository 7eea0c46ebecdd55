// What the cache of Hugging Face holds, whichever program put it there, and how to remove it. No
// symbolic link is followed to a file that is counted or removed.
#pragma once

#include "hub/cache.hpp"

namespace drywood::hub {

/// All revisions of a repository, or of one GGUF file in it with its other parts.
struct Download {
  std::string repository{};
  std::string gguf{};  ///< Empty for the whole repository.
  /// The repository's folder, or else the file's links and the blobs that nothing else uses.
  std::vector<fs::path> paths{};
  std::uint64_t bytes = 0;

  std::string name() const { return gguf.empty() ? repository : repository + '/' + gguf; }
};

/// The repositories of models by name, each followed by its GGUF files.
std::vector<Download> list_downloads();

/// Nothing if the cache does not have it. Fails if a tag fits several files.
std::optional<Download> find_download(const HubName& name);

/// Fails, with nothing removed, while any program is downloading it.
void remove_download(const Download& download);

}  // namespace drywood::hub
