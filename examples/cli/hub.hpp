// Models from Hugging Face, kept in the cache that huggingface_hub uses.
#pragma once

#include <filesystem>
#include <string>

namespace drywood::cli {

/// Holds the only files of a model that are not at the top of its folder.
constexpr const char* templates_folder = "additional_chat_templates";

enum class Parts {
  text,  ///< The configuration, tokenizer and chat template.
  all,   ///< Those and the weights.
};

/// Brings the cache up to the newest commit of "ORG/NAME", replacing files that are damaged,
/// and returns the snapshot's folder. For "ORG/NAME/FILE.gguf" it takes only that file, with its
/// other parts, and returns its path.
std::filesystem::path update_snapshot(const std::string& name);

/// The cached snapshot if it has `parts`, with no use of the network. Otherwise downloads them.
std::filesystem::path find_snapshot(const std::string& name, Parts parts);

}  // namespace drywood::cli
