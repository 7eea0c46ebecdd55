// One client's socket, with limits on how much and how slowly it may send and read.
#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/clock.hpp"
#include "os/socket.hpp"
#include "server/quotas.hpp"

namespace drywood::server {

/// The numeric address and port of a socket's own end.
struct LocalAddress {
  explicit LocalAddress(const os::Socket& socket);
  bool loopback() const;

  std::string ip;
  std::string port;
};

class Connection;

/// The limited slots for connections that wait for a response, which pin them against being
/// dropped. Safe to share between threads.
class WaitingSlots {
 public:
  explicit WaitingSlots(std::size_t capacity) : capacity_(capacity) {}

  /// If none is free and another tenant has more, that tenant's newest connection is cut.
  bool take(const Connection& connection);
  void release(const Connection& connection);
  std::size_t taken() const;

 private:
  std::size_t capacity_;
  mutable std::mutex mutex_;
  std::vector<std::pair<const Connection*, std::string>> holders_;  ///< With their tenants.
  TenantUsage usage_;
};

/// For its own thread, except where a member says otherwise.
class Connection {
 public:
  /// The limit that ended reading.
  enum class Violation { none, too_large, too_slow };

  /// `timeout` bounds idling, the arrival of one request, and each write.
  /// `slots` is shared by all connections.
  Connection(os::Socket socket, Time timeout, WaitingSlots& slots);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  const os::Socket& socket() const { return socket_; }

  /// Waits for the first byte of a request, and starts its clock. False if none comes.
  bool await_request();
  /// Sets how many more bytes may be read.
  void allow(std::size_t bytes) { allowed_ = bytes; }
  /// 0 at the end of the input, and after a violation.
  std::size_t read(std::span<char> target);
  Violation violation() const { return violation_; }

  bool write(std::string_view bytes);
  bool peer_left() const;

  /// Ends the output and discards input for a moment. To close with input unread would reset the
  /// connection, and the client might never see the response.
  void linger();

  void set_tenant(const std::string& tenant);
  /// Keeps the listener from dropping this connection to make room. False if too many are pinned.
  bool pin();
  void unpin();
  /// How many of the server's connections are pinned.
  std::size_t pinned_count() const { return slots_.taken(); }

  /// Any thread may call these four.
  std::string tenant() const;  ///< Of its last request. Empty before the first.
  bool pinned() const { return pinned_; }
  Time active_since() const { return active_since_; }
  void cut() const;

 private:
  bool await(os::Socket::Await awaited, Time deadline) const;
  bool fill(Time deadline);

  os::Socket socket_;
  Time timeout_;
  WaitingSlots& slots_;
  mutable std::mutex tenant_mutex_;
  std::string tenant_;
  std::atomic<bool> pinned_ = false;
  std::atomic<Time> active_since_{steady_time()};
  std::size_t allowed_ = 0;
  Violation violation_ = Violation::none;
  std::array<char, 4096> buffer_{};
  std::span<const char> unread_;
};

}  // namespace drywood::server
