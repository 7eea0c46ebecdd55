// OpenAI's HTTP API in front of a router.
#pragma once

#include "server/listener.hpp"
#include "server/model_registry.hpp"
#include "server/options.hpp"

namespace drywood::server {

/// Serves on `port` until `run` returns, and then drains: new requests are refused, and the others
/// get `drain_timeout` to finish. `run` gets a function that it must call about ten times a second,
/// which cancels abandoned requests and forgets old responses.
void serve(const Port& port, const ServerOptions& options, const std::optional<Router>& router,
           const ModelRegistry& models,
           const std::function<void(const std::function<void()>& sweep)>& run);

}  // namespace drywood::server
