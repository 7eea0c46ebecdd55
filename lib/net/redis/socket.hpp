// TCP that never blocks past a timeout or a stop, and raises no SIGPIPE.
#pragma once

#include <chrono>
#include <cstddef>
#include <span>
#include <stop_token>
#include <string_view>

#include "redis/settings.hpp"

namespace drywood::redis {

/// Interrupts the waits of one call when its stop is requested, through a pipe that `poll` watches.
class CancelSignal {
 public:
  explicit CancelSignal(const std::stop_token& stop)
      : stop_(stop), ring_(stop, Ring{pipe_.ends[1]}) {}

  /// Throws `cancelled` once the stop is requested.
  void check() const;
  /// Becomes readable once the stop is requested.
  int descriptor() const noexcept { return pipe_.ends[0]; }

 private:
  struct Pipe {
    Pipe();
    Pipe(const Pipe&) = delete;
    Pipe& operator=(const Pipe&) = delete;
    ~Pipe();
    int ends[2] = {-1, -1};
  };
  struct Ring {
    int descriptor;
    void operator()() const noexcept;
  };

  std::stop_token stop_;
  Pipe pipe_;
  std::stop_callback<Ring> ring_;
};

/// Failures are thrown without the address, which the caller adds.
class Socket {
 public:
  Socket(const Address& address, Milliseconds timeout, const CancelSignal& cancel);
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  ~Socket();

  /// These move what they can without waiting, and return how many bytes that was.
  std::size_t send(std::string_view bytes);
  std::size_t receive(std::span<char> room);

  /// Waits until there is something to receive or, if `sending`, room to send.
  void wait(bool sending, const CancelSignal& cancel) const;

  /// Whether the peer has neither sent anything nor closed.
  bool quiet() const noexcept;

 private:
  explicit Socket(std::chrono::milliseconds timeout) noexcept : timeout_(timeout) {}
  bool ready_in_time(short events, const CancelSignal& cancel) const;
  int unsent_bytes() const noexcept;

  std::chrono::milliseconds timeout_;
  int descriptor_ = -1;
};

}  // namespace drywood::redis
