// Models from Hugging Face, kept in the cache that huggingface_hub uses.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "base/reporter.hpp"
#include "hub/environment.hpp"

namespace drywood::hub {

/// Holds further chat templates of a model.
constexpr const char* templates_folder = "additional_chat_templates";

/// How long a cache keeps an unused file that may or may not be wanted again.
constexpr std::chrono::seconds abandoned_after = std::chrono::days(30);

enum class Parts {
  text,  ///< The configuration, tokenizer and chat template.
  all,   ///< Those and the weights.
};

/// "ORG/NAME", "ORG/NAME/FILE.gguf", or "ORG/NAME:TAG" for the GGUF file with that tag in its name.
struct HubName {
  /// Throws `invalid_argument` unless every part is safe in a path and in a URL.
  explicit HubName(const std::string& text);

  std::string repository;
  std::string gguf;  ///< This and `tag` are empty if the whole repository is meant.
  std::string tag;   ///< Such as "Q4_K_M".
};

struct Snapshot {
  fs::path folder;   ///< Of a commit's files.
  std::string gguf;  ///< The file in it that was named, if any.
};

/// The snapshot, brought up to the newest commit. Damaged files are replaced.
Snapshot update_snapshot(const HubName& name, const Reporter& reporter);

/// The cached snapshot if it has `parts`, with no use of the network. Otherwise downloads them.
Snapshot find_snapshot(const HubName& name, Parts parts, const Reporter& reporter);

/// Where the cache keeps a repository, such as "ORG/NAME".
struct RepositoryFolders {
  explicit RepositoryFolders(const std::string& repository);

  /// Held by any program that writes that blob.
  fs::path blob_lock(const std::string& hash) const { return locks / (hash + ".lock"); }
  /// Held by a run for as long as it has a `.partial` file in the repository's folder.
  fs::path publishing_lock() const { return locks / "drywood.lock"; }

  fs::path files;
  fs::path locks;
};

/// Leaves one name for each GGUF file, that of its first part.
std::vector<std::string> first_parts(std::vector<std::string> names);

/// The GGUF models with the tag. An image projector or a drafting head often has the same one.
std::vector<std::string> tagged_models(const std::vector<std::string>& files,
                                       const std::string& tag);

/// For a name such as "m-00001-of-00003.gguf", that of every part. Otherwise the name itself.
std::vector<std::string> gguf_part_names(const std::string& name);

/// For housekeeping, whose failure must not end the command. A later run tries again.
inline void best_effort(const std::function<void()>& work) { static_cast<void>(guard(work)); }

}  // namespace drywood::hub
