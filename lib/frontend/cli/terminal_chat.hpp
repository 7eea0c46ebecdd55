// The chat that `run` holds with a person at a terminal.
#pragma once

#include "cli/commands.hpp"

namespace drywood::cli {

/// Returns when the person ends it. No failed answer or command does that.
void chat_on_terminal(const Engine& engine, const Options& options);

}  // namespace drywood::cli
