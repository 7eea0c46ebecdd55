// One connection to one server, on which commands are pipelined.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "drywood/result.hpp"
#include "redis/protocol.hpp"
#include "redis/settings.hpp"
#include "redis/socket.hpp"
#include "redis/tls.hpp"

namespace drywood::redis {

/// For one thread at a time. Once a call has thrown, the connection must be discarded.
class Connection {
 public:
  /// Connects, logs in and selects the database. `tls` is null for a plain connection.
  Connection(const Address& address, const Settings& settings, SSL_CTX* tls,
             const CancelSignal& cancel);

  /// Queues a command.
  void push(const Command& command);
  /// Sends as much of the queue as the socket takes without waiting.
  void send();
  /// The reply to the oldest command, of about `limit` bytes at most. Sends while it waits.
  ReplyPointer next(std::size_t limit, const CancelSignal& cancel);

  /// Whether it is still open, with no reply outstanding and no unexpected input.
  bool reusable() const noexcept {
    return pending_replies_ == 0 && reader_.empty() && socket_.quiet();
  }

 private:
  void log_in(const Settings& settings, const CancelSignal& cancel);
  /// Sends what it can and returns the bytes that have arrived. If there are none, it first waits
  /// until the socket is ready.
  std::string_view exchange(const CancelSignal& cancel);

  Socket socket_;
  std::optional<TlsSession> tls_;
  ReplyReader reader_;
  std::vector<char> incoming_;
  std::string queued_;    ///< Commands, before TLS.
  std::string outgoing_;  ///< What the socket is given, from `sent_` on.
  std::size_t sent_ = 0;
  std::size_t pending_replies_ = 0;
};

/// Converts an error reply, or a reply of a type that the command cannot have, to an `Error`.
Error unexpected(const redisReply& reply, const Settings& settings);

}  // namespace drywood::redis
