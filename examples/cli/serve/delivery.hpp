// Sends one answer to one client: whole, or as numbered events.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "exchange.hpp"
#include "fleet.hpp"
#include "ledger.hpp"

namespace drywood::cli {

/// Written "KEY:TAG:NUMBER". Event 0 names the role, in a chat. Then each piece of text has one,
/// and then come the finish reason, the usage if it was asked for, and "[DONE]".
struct EventId {
  std::string key;
  std::string tag{};  ///< `Answer::tag`: a key may since have come to name another answer.
  std::size_t number = 0;

  static std::optional<EventId> parse(const std::string& text);
};

struct Delivery {
  Connection& connection;
  const Fleet& fleet;
  std::shared_ptr<Ledger::Lease> lease;
  Form form;
  std::string key;
  std::optional<std::size_t> last_event;  ///< The client has this one and those before it.
  Clock::duration heartbeat;
};

/// Waits for the end of the answer, or for a stream its beginning. A failure until then is thrown
/// as an `ApiError`; a later one is the stream's last event.
HttpResponse deliver(const Delivery& delivery);

}  // namespace drywood::cli
