// TCP that never blocks past a timeout or a stop, and raises no SIGPIPE.
#pragma once

#include <chrono>
#include <cstddef>
#include <span>
#include <stop_token>
#include <string_view>

#include "os/socket.hpp"
#include "redis/settings.hpp"

namespace drywood::redis {

/// Interrupts the waits of one call when its stop is requested.
class CancelSignal {
 public:
  explicit CancelSignal(const std::stop_token& stop);

  /// Throws `cancelled` once the stop is requested.
  void check() const;
  /// Rings once the stop is requested.
  const os::Wakeup& wakeup() const noexcept { return wakeup_; }

 private:
  struct Ring {
    const os::Wakeup& wakeup;
    void operator()() const noexcept { wakeup.ring(); }
  };

  std::stop_token stop_;
  os::Wakeup wakeup_;
  std::stop_callback<Ring> ring_;
};

/// Failures are thrown without the address, which the caller adds.
class Socket {
 public:
  Socket(const Address& address, Milliseconds timeout, const CancelSignal& cancel);

  /// These move what they can without waiting, and return how many bytes that was.
  std::size_t send(std::string_view bytes);
  std::size_t receive(std::span<char> room);

  /// Waits until there is something to receive or, if `sending`, room to send.
  void wait(bool sending, const CancelSignal& cancel) const;

  /// Whether the peer has neither sent anything nor closed.
  bool quiet() const noexcept;

 private:
  bool ready_in_time(os::Socket::Await awaited, const CancelSignal& cancel) const;

  std::chrono::milliseconds timeout_;
  os::Socket socket_;
};

}  // namespace drywood::redis
