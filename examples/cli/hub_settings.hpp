// The Hugging Face settings in the environment, read as huggingface_hub reads them.
#pragma once

#include <filesystem>
#include <string>

namespace drywood::cli {

std::filesystem::path hub_cache_folder();

bool hub_is_offline();

/// An http or https address without a final slash.
std::string hub_endpoint();

/// Empty if there is none. Safe to put in a header.
std::string hub_token();

/// How many seconds a silent connection is kept.
long hub_timeout();

}  // namespace drywood::cli
