// The flags for KV stores.
#pragma once

#include <string>
#include <vector>

#include "drywood/engine.hpp"

namespace drywood::cli {

class Declaration;

struct StoreFlags {
  std::vector<std::string> places{};  ///< Folders and URLs. A URL may hold a password.
  std::optional<std::string> secret_file{};
  std::optional<std::uint64_t> size{};  ///< Of each folder.
  StoreOptions options{};               ///< Without the tiers.
};

void declare_store(Declaration& command, StoreFlags& flags);
void apply_store(const StoreFlags& flags, EngineOptions& engine);

}  // namespace drywood::cli
