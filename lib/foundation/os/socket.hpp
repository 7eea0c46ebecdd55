// TCP for the components and the server; the core archive has none of it. No call blocks, except
// `resolve` and `wait`, and none raises SIGPIPE.
#pragma once

#include <array>
#include <atomic>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

namespace drywood::os {

/// A `sockaddr` of any family.
struct SocketAddress {
  alignas(8) std::array<std::byte, 128> bytes{};
  std::size_t size = 0;
};

/// Looks up a host. If that gives nothing, `problem` says why.
std::vector<SocketAddress> resolve(const std::string& host, std::size_t port, std::string& problem);

bool is_ip_address(const std::string& text) noexcept;

// What an error of a socket means. Windows numbers them otherwise than `std::errc`.
bool means_refused(std::error_code error) noexcept;
bool means_port_taken(std::error_code error) noexcept;
bool means_too_many_sockets(std::error_code error) noexcept;

/// The outcome of one attempt to send or receive.
struct Transferred {
  std::size_t bytes = 0;  ///< 0 if it would have had to wait.
  bool ended = false;     ///< No more input will come.
  std::error_code error{};
};

class Wakeup;

/// No child process inherits it.
class Socket {
 public:
  enum class Await { input, room, either };

  Socket() = default;
  Socket(Socket&& other) noexcept : handle_(std::exchange(other.handle_, closed)) {}
  Socket& operator=(Socket&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Socket();

  bool is_open() const noexcept { return handle_ != closed; }
  std::intptr_t handle() const noexcept { return handle_; }

  /// Opens it and begins to connect. Once there is room to send, ask for `connect_result`.
  std::error_code connect(const SocketAddress& address) noexcept;
  std::error_code connect_result() const noexcept;

  /// Opens it at an address that no other socket listens on.
  std::error_code bind(const SocketAddress& address) noexcept;
  std::error_code listen() const noexcept;
  std::error_code accept(Socket& client) const noexcept;

  /// The numeric address and port of its own end.
  std::pair<std::string, std::string> local_address() const;

  /// Turns off Nagle's algorithm, and turns on keepalive probes.
  void tune_for_requests() const noexcept;
  /// Breaks the connection once the peer has acknowledged nothing for about so long.
  void drop_silent_peer(int seconds) const noexcept;

  Transferred send(std::string_view bytes) const noexcept;
  /// With `peek`, the bytes stay to be received again.
  Transferred receive(std::span<char> room, bool peek = false) const noexcept;
  /// What the peer has yet to acknowledge; 0 if the system does not say.
  int unsent_bytes() const noexcept;

  /// Waits until that is there or the connection is over, and sets `ready` to whether it is. A
  /// ring of `wakeup` ends the wait too.
  std::error_code wait(Await awaited, int milliseconds, bool& ready,
                       const Wakeup* wakeup = nullptr) const noexcept;

  void end_output() const noexcept;
  /// Ends both directions, and the waits of other threads.
  void cut() const noexcept;

 private:
  friend class Wakeup;
  static constexpr std::intptr_t closed = -1;

  /// Takes a new handle, or reports why the system gave none.
  std::error_code adopt(std::intptr_t handle) noexcept;

  std::intptr_t handle_ = closed;
  mutable std::atomic<bool> cut_ = false;
};

/// Lets any thread end the wait of another. It is made of sockets, since Windows can wait for
/// nothing else beside them.
class Wakeup {
 public:
  std::error_code open() noexcept;
  void ring() const noexcept;
  /// Forgets the rings so far.
  void clear() const noexcept;
  /// Has input from a ring until `clear`.
  const Socket& socket() const noexcept { return receiver_; }

 private:
  Socket sender_;
  Socket receiver_;
};

/// While it lives, other code's writes to a closed socket raise no SIGPIPE on this thread. Only
/// Linux needs that: elsewhere a socket option does it.
class PipeSignalBlock {
#ifdef __linux__
 public:
  PipeSignalBlock() noexcept;
  PipeSignalBlock(const PipeSignalBlock&) = delete;
  PipeSignalBlock& operator=(const PipeSignalBlock&) = delete;
  ~PipeSignalBlock();

 private:
  sigset_t pipe_{};
  sigset_t before_{};
#endif
};

}  // namespace drywood::os
