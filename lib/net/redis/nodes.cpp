#include "redis/nodes.hpp"

#include <algorithm>
#include <cstdint>
#include <span>

#include "base/error.hpp"
#include "base/hash.hpp"

namespace drywood::redis {
namespace {

constexpr std::size_t max_nodes = 1024;
constexpr std::size_t max_idle_connections = 4;

/// Exponential backoff from 0.1 s to 10 s. Jitter takes off up to a quarter, so that clients that
/// lost their server together do not all reconnect at once.
std::chrono::milliseconds pause_after(std::size_t failures,
                                      std::chrono::steady_clock::time_point now) {
  const std::uint64_t full =
      std::min<std::uint64_t>(50U << std::min<std::size_t>(failures, 8), 10'000);
  return std::chrono::milliseconds(full - hash64(std::as_bytes(std::span(&now, 1))) % (full / 4));
}

std::span<redisReply* const> items_of(const redisReply& reply) noexcept {
  if (reply.type != REDIS_REPLY_ARRAY) return {};
  return {reply.element, reply.elements};
}

}  // namespace

std::size_t slot_of(std::string_view key) noexcept {
  // A hash tag: if the first pair of braces is not empty, only its content is hashed.
  const std::size_t open = key.find('{');
  const std::size_t close = key.find('}', open);
  if (close != std::string_view::npos && close > open + 1) {
    key = key.substr(open + 1, close - open - 1);
  }
  unsigned crc = 0;  // CRC-16/XMODEM, in the low bits.
  for (const char byte : key) {
    crc ^= static_cast<unsigned>(static_cast<unsigned char>(byte)) << 8;
    for (int bit = 0; bit < 8; ++bit) crc = crc << 1 ^ ((crc & 0x8000U) != 0 ? 0x1021U : 0);
  }
  return crc % slot_count;
}

Nodes::Nodes(Settings settings)
    : settings_(std::move(settings)),
      tls_(settings_.tls ? make_tls_context(settings_.options)
                         : TlsContext(nullptr, SSL_CTX_free)) {
  for (const Address& seed : settings_.seeds) seeds_.push_back(node_at(seed));
}

std::unique_ptr<Connection> Nodes::borrow(Node& node, const CancelSignal& cancel) {
  for (const std::lock_guard lock(mutex_); !node.idle.empty();) {
    std::unique_ptr<Connection> connection = std::move(node.idle.back());
    node.idle.pop_back();
    if (connection->reusable()) return connection;
  }
  return std::make_unique<Connection>(node.address, settings_, tls_.get(), cancel);
}

std::optional<Error> Nodes::pause_of(const Node& node) const {
  const std::lock_guard lock(mutex_);
  if (std::chrono::steady_clock::now() >= node.paused_until) return std::nullopt;
  return node.last_error;
}

void Nodes::succeeded(Node& node, std::unique_ptr<Connection> connection) {
  const std::lock_guard lock(mutex_);
  node.failures = 0;
  node.paused_until = {};
  if (node.idle.size() < max_idle_connections && connection->reusable()) {
    node.idle.push_back(std::move(connection));
  }
}

void Nodes::failed(Node& node, const Error& error) {
  const std::lock_guard lock(mutex_);
  const auto now = std::chrono::steady_clock::now();
  node.idle.clear();
  node.last_error = error;
  node.last_failure = ++failure_count_;
  node.paused_until = now + pause_after(++node.failures, now);
}

void Nodes::demoted(Node& node) {
  const std::lock_guard lock(mutex_);
  node.idle.clear();
  node.last_failure = ++failure_count_;
  owners_.clear();  // A cluster's redirections bring the new map.
}

NodePointer Nodes::owner(std::size_t slot) const {
  const std::lock_guard lock(mutex_);
  return owners_.empty() ? nullptr : owners_[slot];
}

void Nodes::set_owner(std::size_t slot, NodePointer node) {
  const std::lock_guard lock(mutex_);
  owners_.resize(slot_count);
  owners_[slot] = std::move(node);
}

NodePointer Nodes::node_at(const Address& address) {
  const std::lock_guard lock(mutex_);
  if (const auto found = known_.find(address); found != known_.end()) return found->second;
  std::erase_if(known_, [](const auto& entry) { return entry.second.use_count() == 1; });
  if (known_.size() >= max_nodes) {
    fail(ErrorCode::limit_exceeded, "expected a cluster of at most {} nodes", max_nodes);
  }
  return known_.emplace(address, std::make_shared<Node>(Node{address})).first->second;
}

std::vector<NodePointer> Nodes::candidates() const {
  const std::lock_guard lock(mutex_);
  std::vector<NodePointer> nodes = seeds_;
  for (const auto& [address, node] : known_) {
    if (std::find(seeds_.begin(), seeds_.end(), node) == seeds_.end()) nodes.push_back(node);
  }
  std::stable_sort(nodes.begin(), nodes.end(), [](const NodePointer& a, const NodePointer& b) {
    return a->last_failure < b->last_failure;
  });
  return nodes;
}

void Nodes::read_slot_map(const redisReply& reply, const Node& source) {
  if (items_of(reply).empty()) return;
  std::vector<NodePointer> owners(slot_count);
  std::size_t listed = 0;
  for (const redisReply* entry : items_of(reply)) {
    // The first and last slot, the primary's host and port, and then replicas.
    const auto fields = items_of(*entry);
    if (fields.size() < 3 || items_of(*fields[2]).size() < 2) continue;
    const auto first = static_cast<std::size_t>(fields[0]->integer);
    const auto last = static_cast<std::size_t>(fields[1]->integer);
    const std::string_view host = text_of(*fields[2]->element[0]);
    const auto address = make_address(host.empty() ? source.address.host : host,
                                      std::to_string(fields[2]->element[1]->integer));
    if (!address || first > last || last >= slot_count) continue;
    listed += last - first + 1;
    if (listed > slot_count) break;
    std::fill(owners.data() + first, owners.data() + last + 1, node_at(*address));
  }
  const std::lock_guard lock(mutex_);
  owners_.swap(owners);
}

bool Nodes::map_may_be_stale() const {
  const std::lock_guard lock(mutex_);
  return std::any_of(owners_.begin(), owners_.end(),
                     [](const NodePointer& node) { return node && node->failures > 0; });
}

}  // namespace drywood::redis
