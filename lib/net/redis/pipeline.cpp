#include "redis/pipeline.hpp"

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <numeric>
#include <optional>
#include <vector>

#include "base/error.hpp"

namespace drywood::redis {
namespace {

constexpr int max_redirections = 8;
constexpr std::size_t slot_map_bytes = std::size_t{8} << 20;

/// "MOVED 3999 host:6381" gives a slot's new owner; "ASK ..." says where one key is during a move.
struct Redirection {
  bool ask;
  Address address;
};

std::optional<Redirection> redirection_in(const redisReply& reply, const Node& source) {
  if (reply.type != REDIS_REPLY_ERROR) return std::nullopt;
  std::string_view text = text_of(reply);
  const bool ask = text.starts_with("ASK ");
  if (!ask && !text.starts_with("MOVED ")) return std::nullopt;
  text.remove_prefix(text.rfind(' ') + 1);
  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) return std::nullopt;
  const auto address = make_address(colon == 0 ? source.address.host : text.substr(0, colon),
                                    text.substr(colon + 1));
  if (!address) return std::nullopt;
  return Redirection{ask, *address};
}

/// Whether the server says that it cannot act as a primary. A failover leaves its connections open,
/// while its name, or a proxy's address, already leads to its successor.
bool tells_of_failover(const redisReply& reply) {
  constexpr std::array codes{"READONLY ", "MASTERDOWN ", "NOREPLICAS ", "LOADING ", "CLUSTERDOWN "};
  return reply.type == REDIS_REPLY_ERROR && std::ranges::any_of(codes, [&](const char* code) {
           return text_of(reply).starts_with(code);
         });
}

class Pipeline {
 public:
  Pipeline(Nodes& nodes, const Batch& batch, const std::stop_token& stop, bool last_try)
      : nodes_(nodes), batch_(batch), cancel_(stop), last_try_(last_try) {}

  /// Runs the commands for these indices into the batch's keys, and returns the indices to retry.
  std::vector<std::size_t> run(std::span<const std::size_t> indices) {
    if (nodes_.map_may_be_stale()) {
      ask_for_map(any_lease());
      while (!awaited_.empty()) receive();
    }
    for (std::size_t next = 0; next < indices.size() || !awaited_.empty();) {
      cancel_.check();
      // Refilling the window only once it is half empty sends small commands in a few large writes.
      if (awaited_.size() <= batch_.window / 2) {
        while (next < indices.size() && awaited_.size() < batch_.window) {
          const std::size_t index = indices[next++];
          const NodePointer owner = nodes_.owner(slot_of(batch_.keys[index]));
          send(owner ? lease_of(owner) : any_lease(), index, 0);
        }
        for (auto& entry : leases_) {
          Lease& lease = entry.second;
          if (lease.connection) attempt(lease, [&] { lease.connection->send(); });
        }
      }
      if (!awaited_.empty()) receive();
    }
    for (auto& [node, lease] : leases_) {
      if (lease.demoted) {
        nodes_.demoted(*node);
      } else if (lease.connection) {
        nodes_.succeeded(*node, std::move(lease.connection));
      }
    }
    if (first_error_) throw Failure(*first_error_);
    return std::move(refused_);
  }

 private:
  /// This call's connection to a node, or else why it has none.
  struct Lease {
    Node* node = nullptr;
    std::unique_ptr<Connection> connection{};
    Error error{};
    bool demoted = false;
  };
  enum class Kind { key, asking, slot_map };
  struct Awaited {
    Lease* lease;
    Kind kind;
    std::size_t index = 0;
    int redirections = 0;
  };

  /// A failure in `step` ends the lease and pauses its node. A stop ends the call.
  template <class Step>
  void attempt(Lease& lease, const Step& step) {
    const Status status = guard(step);
    if (status) return;
    cancel_.check();
    lease.connection.reset();
    lease.error = status.error();
    nodes_.failed(*lease.node, lease.error);
  }

  void note(const Node& node, const Error& error) {
    if (first_error_) return;
    first_error_ = {error.code, format_text("Redis at {}: {}", node.address.text(), error.message)};
  }

  Lease& lease_of(const NodePointer& node) {
    const auto [entry, added] = leases_.try_emplace(node, Lease{.node = node.get()});
    Lease& lease = entry->second;
    if (!added) return lease;
    if (const std::optional<Error> pause = nodes_.pause_of(*node)) {
      lease.error = *pause;
    } else {
      attempt(lease, [&] { lease.connection = nodes_.borrow(*node, cancel_); });
    }
    return lease;
  }

  /// A lease on any node. It is connected if any node can be reached.
  Lease& any_lease() {
    if (any_ != nullptr && any_->connection) return *any_;
    for (const NodePointer& node : nodes_.candidates()) {
      any_ = &lease_of(node);
      if (any_->connection) break;
    }
    return *any_;
  }

  void send(Lease& lease, std::size_t index, int redirections) {
    if (!lease.connection) return note(*lease.node, lease.error);
    lease.connection->push(batch_.command(index));
    awaited_.push_back({&lease, Kind::key, index, redirections});
  }

  void ask_for_map(Lease& lease) {
    if (!lease.connection || std::exchange(map_asked_, true)) return;
    lease.connection->push({"CLUSTER", "SLOTS"});
    awaited_.push_back({&lease, Kind::slot_map});
  }

  void receive() {
    const Awaited awaited = awaited_.front();
    awaited_.pop_front();
    Lease& lease = *awaited.lease;
    ReplyPointer answer(nullptr, freeReplyObject);
    if (lease.connection) {
      attempt(lease, [&] {
        const bool map = awaited.kind == Kind::slot_map;
        answer = lease.connection->next(map ? slot_map_bytes : batch_.reply_bytes, cancel_);
        if (map) nodes_.read_slot_map(*answer, *lease.node);
      });
    }
    if (awaited.kind != Kind::key) return;
    if (!answer) return note(*lease.node, lease.error);
    const bool failover = tells_of_failover(*answer);
    lease.demoted = lease.demoted || failover;
    if (const auto redirection = redirection_in(*answer, *lease.node)) {
      follow(*redirection, awaited);
    } else if (failover && !last_try_) {
      refused_.push_back(awaited.index);
    } else if (!batch_.take(awaited.index, *answer)) {
      note(*lease.node, unexpected(*answer, nodes_.settings()));
    }
  }

  void follow(const Redirection& redirection, const Awaited& awaited) {
    if (awaited.redirections == max_redirections) {
      return note(*awaited.lease->node,
                  {ErrorCode::unavailable, "the nodes disagree on which of them holds a key"});
    }
    const NodePointer node = nodes_.node_at(redirection.address);
    Lease& target = lease_of(node);
    if (!redirection.ask) {
      nodes_.set_owner(slot_of(batch_.keys[awaited.index]), node);
      ask_for_map(*awaited.lease);
    } else if (target.connection) {
      target.connection->push({"ASKING"});
      awaited_.push_back({&target, Kind::asking});
    }
    send(target, awaited.index, awaited.redirections + 1);
  }

  Nodes& nodes_;
  const Batch& batch_;
  const CancelSignal cancel_;
  const bool last_try_;
  std::vector<std::size_t> refused_;
  std::map<NodePointer, Lease> leases_;
  Lease* any_ = nullptr;
  std::deque<Awaited> awaited_;  ///< In the order sent, which each connection's replies keep.
  bool map_asked_ = false;
  std::optional<Error> first_error_;
};

}  // namespace

void run_batch(Nodes& nodes, const Batch& batch, const std::stop_token& stop) {
  std::vector<std::size_t> indices(batch.keys.size());
  std::iota(indices.begin(), indices.end(), std::size_t{0});
  // The first try uses the connections that are open. Then each host of the URL gets a new one.
  for (std::size_t retries = nodes.settings().seeds.size(); !indices.empty(); --retries) {
    indices = Pipeline(nodes, batch, stop, retries == 0).run(indices);
  }
}

}  // namespace drywood::redis
