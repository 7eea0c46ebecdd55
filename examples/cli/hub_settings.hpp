// The Hugging Face settings in the environment, read as huggingface_hub reads them.
#pragma once

#include <filesystem>
#include <string>

namespace drywood::cli {

std::filesystem::path hub_cache_folder();

/// The variable that forbids the network; null if none does.
const char* hub_offline_variable();
inline bool hub_is_offline() { return hub_offline_variable() != nullptr; }

/// An http or https address without a final slash.
std::string hub_endpoint();

struct HubToken {
  std::string value{};    ///< Empty if there is none. Safe to put in a header.
  std::string origin{};   ///< The variable or file that holds it.
  bool disabled = false;  ///< HF_HUB_DISABLE_IMPLICIT_TOKEN forbids sending one.
};

HubToken hub_token();

/// How many seconds a silent connection is kept.
long hub_timeout();

}  // namespace drywood::cli
