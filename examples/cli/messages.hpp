// Puts the library's messages in the terms of someone who uses the command.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace drywood::cli {

/// From now on, messages say `name` in place of `path`, which lies in a cache.
void name_in_messages(const std::filesystem::path& path, std::string name);

/// Replaces those paths, and names flags in place of the library's options.
std::string in_command_terms(std::string_view message);

}  // namespace drywood::cli
