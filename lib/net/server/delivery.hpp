// Sends one response to one client: whole, or as numbered events.
#pragma once

#include "protocols/events.hpp"
#include "server/http_session.hpp"
#include "server/model_registry.hpp"
#include "server/response_store.hpp"

namespace drywood::server {

struct Delivery {
  Connection& connection;
  const ServerOptions& server;
  Tokenizers tokenizers;  ///< If the response must spell tokens.
  std::shared_ptr<ResponseStore::Lease> lease;
  openai::ResponseOptions options;
  std::string key;
  std::optional<openai::EventId> last_event;  ///< The client has this one and those before it.
};

/// Waits for the end of the answer, or for a stream its beginning. A failure until then is thrown
/// as an `ApiError`; a later one is the stream's last event.
HttpResponse deliver(Delivery delivery);

}  // namespace drywood::server
