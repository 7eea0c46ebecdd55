// The models and upstreams that the command line of `serve` names, behind one router.
#pragma once

#include "cli/commands.hpp"
#include "server/model_registry.hpp"

namespace drywood::cli {

/// One for each line that is not blank. A '#' that begins a line or follows a space begins a
/// comment. Fails if there are none.
std::vector<std::string> read_keys(const std::string& path);
/// Fails unless the key can stand in a header. `origin` begins the message.
void check_key(std::string_view key, std::string_view origin);

/// Opens every local model, so that a bad one shows now, and describes them all in `registry`.
/// There is no router if all of them embed or rerank.
std::optional<Router> open_served_models(const Options& options, server::ModelRegistry& registry);

}  // namespace drywood::cli
