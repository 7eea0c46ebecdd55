// Environment variables. Those of Hugging Face are read as huggingface_hub reads them.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/clock.hpp"

namespace drywood::hub {

namespace fs = std::filesystem;

/// An empty variable counts as unset.
std::optional<std::string> environment(const char* name);

/// The same for a path, with a leading "~/" expanded.
std::optional<fs::path> environment_path(const char* name);

/// XDG_CACHE_HOME, or else ~/.cache.
fs::path user_cache_folder();

fs::path hub_cache_folder();

/// The variable that forbids the network; null if none does.
const char* hub_offline_variable();

/// An http or https address without a final slash.
std::string hub_endpoint();

struct HubToken {
  std::string value{};    ///< Empty if there is none. Safe to put in a header.
  std::string origin{};   ///< The variable or file that holds it.
  bool disabled = false;  ///< HF_HUB_DISABLE_IMPLICIT_TOKEN forbids sending one.
};

HubToken hub_token();

/// How long a silent connection is kept.
Time hub_timeout();

}  // namespace drywood::hub
