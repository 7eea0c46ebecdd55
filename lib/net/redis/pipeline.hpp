// Runs one command for each of many keys, on the servers that hold them.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <stop_token>
#include <string>

#include "redis/nodes.hpp"

namespace drywood::redis {

struct Batch {
  std::span<const std::string> keys;
  std::size_t window;       ///< The most commands that may await their replies.
  std::size_t reply_bytes;  ///< The limit for each reply.
  /// Both take an index into `keys`. `take` gets each key's final reply, even an error, and returns
  /// whether the reply is valid for the command. Replies come in order unless a key has moved.
  std::function<Command(std::size_t)> command;
  std::function<bool(std::size_t, const redisReply&)> take;
};

/// A failure spoils only the keys that it touches. The first one is thrown at the end. Keys that
/// a server refuses because of a failover are sent again on a new connection.
void run_batch(Nodes& nodes, const Batch& batch, const std::stop_token& stop);

}  // namespace drywood::redis
