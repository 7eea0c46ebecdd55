// One client's socket, with limits on how much and how slowly it may send and read.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <span>
#include <string_view>

namespace drywood::cli {

using Clock = std::chrono::steady_clock;

/// For its own thread, except where a member says otherwise.
class Connection {
 public:
  /// The limit that ended reading.
  enum class Breach { none, too_large, too_slow };

  /// Owns `socket`. `patience` bounds idling, the arrival of one request, and each write.
  /// `free_pins` is shared by all connections.
  Connection(int socket, Clock::duration patience, std::atomic<std::ptrdiff_t>& free_pins);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  int socket() const { return socket_; }

  /// Waits for the first byte of a request, and starts its clock. False if none comes.
  bool await_request();
  /// Sets how many more bytes may be read.
  void allow(std::size_t bytes) { allowed_ = bytes; }
  /// 0 at the end of the input, and after a breach.
  std::size_t read(std::span<char> target);
  Breach breach() const { return breach_; }

  bool write(std::string_view bytes);
  bool peer_left() const;

  /// Ends the output and discards input for a moment. To close with input unread would reset the
  /// connection, and the client might never see the response.
  void linger();

  /// Keeps the listener from dropping this connection to make room. False if too many are pinned.
  bool pin();
  void unpin();

  /// Any thread may call these three.
  bool pinned() const { return pinned_; }
  Clock::time_point active_since() const { return active_since_; }
  void cut() const;

 private:
  bool await(short events, Clock::time_point deadline) const;
  bool fill(Clock::time_point deadline);

  int socket_;
  Clock::duration patience_;
  std::atomic<std::ptrdiff_t>& free_pins_;
  std::atomic<bool> pinned_ = false;
  std::atomic<Clock::time_point> active_since_{Clock::now()};
  std::size_t allowed_ = 0;
  Breach breach_ = Breach::none;
  std::array<char, 4096> buffer_{};
  std::span<const char> unread_;
};

}  // namespace drywood::cli
