// What all calls share: the servers, their idle connections, and which of them holds a key.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "redis/connection.hpp"

namespace drywood::redis {

constexpr std::size_t slot_count = 16384;

/// The slot that Redis Cluster puts a key in.
std::size_t slot_of(std::string_view key) noexcept;

/// One server. All but `address` belongs to `Nodes`, under its mutex.
struct Node {
  Address address;
  std::vector<std::unique_ptr<Connection>> idle{};
  std::size_t failures = 0;  ///< Consecutive failures.
  /// Orders the latest failure or demotion of this node among those of all nodes.
  std::uint64_t last_failure = 0;
  Error last_error{};
  std::chrono::steady_clock::time_point paused_until{};
};
using NodePointer = std::shared_ptr<Node>;

/// Safe to share between threads. The mutex is never held while waiting for the network.
class Nodes {
 public:
  explicit Nodes(Settings settings);

  const Settings& settings() const noexcept { return settings_; }

  /// An idle connection, or a new one.
  std::unique_ptr<Connection> borrow(Node& node, const CancelSignal& cancel);
  /// The error that paused the node, if it is still paused.
  std::optional<Error> pause_of(const Node& node) const;
  /// After a call in which the node answered. The connection is kept if it can be used again.
  void succeeded(Node& node, std::unique_ptr<Connection> connection);
  /// Pauses the node. The next call reloads the slot map, since another node may have replaced it.
  void failed(Node& node, const Error& error);
  /// The node says that it is no longer the primary. The next call connects anew, which looks its
  /// name up again, and prefers other nodes. It is not paused, since a replica still serves reads.
  void demoted(Node& node);

  /// The node that holds a slot. Null until a cluster has named one.
  NodePointer owner(std::size_t slot) const;
  void set_owner(std::size_t slot, NodePointer node);
  NodePointer node_at(const Address& address);
  /// The nodes to try when a slot's owner is unknown, those that failed longest ago first.
  std::vector<NodePointer> candidates() const;

  /// Takes the reply that `source` gave to CLUSTER SLOTS. Entries that make no sense are skipped.
  void read_slot_map(const redisReply& reply, const Node& source);
  bool map_may_be_stale() const;

 private:
  const Settings settings_;
  const TlsContext tls_;
  mutable std::mutex mutex_;
  std::map<Address, NodePointer> known_;
  std::vector<NodePointer> seeds_;
  std::vector<NodePointer> owners_;  ///< For each slot; empty unless this is a cluster.
  std::uint64_t failure_count_ = 0;
};

}  // namespace drywood::redis
