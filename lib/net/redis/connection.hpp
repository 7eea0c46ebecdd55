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

/// For one thread at a time. Once a call has thrown, it is good for nothing.
class Connection {
 public:
  /// Connects, logs in and selects the database. `tls` is null for a plain connection.
  Connection(const Address& address, const Settings& settings, SSL_CTX* tls, const Alarm& alarm);

  /// Queues a command.
  void push(const Command& command);
  /// Sends as much of the queue as the socket takes without waiting.
  void send();
  /// The reply to the oldest command, of about `limit` bytes at most. Sends while it waits.
  Answer next(std::size_t limit, const Alarm& alarm);

  /// Whether it is open, with no reply owed and nothing unasked for.
  bool reusable() const noexcept { return owed_ == 0 && reader_.empty() && socket_.quiet(); }

 private:
  void log_in(const Settings& settings, const Alarm& alarm);
  /// Sends, and returns what has arrived. If that is nothing, it has waited for a change.
  std::string_view exchange(const Alarm& alarm);

  Socket socket_;
  std::optional<TlsSession> tls_;
  AnswerReader reader_;
  std::vector<char> incoming_;
  std::string queued_;    ///< Commands, before TLS.
  std::string outgoing_;  ///< What the socket is given, from `sent_` on.
  std::size_t sent_ = 0;
  std::size_t owed_ = 0;
};

/// An error reply, or one of a kind that the command cannot have, as an error.
Error unexpected(const redisReply& reply, const Settings& settings);

}  // namespace drywood::redis
