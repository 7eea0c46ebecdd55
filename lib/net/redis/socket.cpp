#include "redis/socket.hpp"

#include <system_error>

#include "base/error.hpp"

namespace drywood::redis {
namespace {

using Await = os::Socket::Await;

void check_socket(std::error_code error, std::string_view what) {
  if (error) fail(ErrorCode::unavailable, "{}: {}", what, error.message());
}

std::size_t bytes_moved(const os::Transferred& outcome) {
  check_socket(outcome.error, "the connection broke");
  if (outcome.ended) fail(ErrorCode::unavailable, "the server closed the connection");
  return outcome.bytes;
}

os::Wakeup open_wakeup() {
  os::Wakeup wakeup;
  check_socket(wakeup.open(), "cannot make a socket");
  return wakeup;
}

}  // namespace

CancelSignal::CancelSignal(const std::stop_token& stop)
    : stop_(stop), wakeup_(open_wakeup()), ring_(stop, Ring{wakeup_}) {}

void CancelSignal::check() const {
  if (stop_.stop_requested()) fail(ErrorCode::cancelled, "the call to Redis was stopped");
}

Socket::Socket(const Address& address, Milliseconds timeout, const CancelSignal& cancel)
    : timeout_(std::chrono::ceil<std::chrono::milliseconds>(timeout)) {
  std::string problem;
  const std::vector<os::SocketAddress> found = os::resolve(address.host, address.port, problem);
  if (found.empty()) fail(ErrorCode::unavailable, "cannot look up the host: {}", problem);

  for (const os::SocketAddress& candidate : found) {
    std::error_code error = socket_.connect(candidate);
    if (!error && !ready_in_time(Await::room, cancel)) {
      problem = "Connection timed out";
      continue;
    }
    if (!error) error = socket_.connect_result();
    if (!error) {
      socket_.tune_for_requests();
      return;
    }
    problem = error.message();
  }
  fail(ErrorCode::unavailable, "cannot connect: {}", problem);
}

std::size_t Socket::send(std::string_view bytes) { return bytes_moved(socket_.send(bytes)); }

std::size_t Socket::receive(std::span<char> room) { return bytes_moved(socket_.receive(room)); }

void Socket::wait(bool sending, const CancelSignal& cancel) const {
  const Await awaited = sending ? Await::either : Await::input;
  // On a slow link the system may take longer than the timeout to send what it has been given.
  for (int unsent = socket_.unsent_bytes(); !ready_in_time(awaited, cancel);) {
    const int before = std::exchange(unsent, socket_.unsent_bytes());
    if (unsent >= before) fail(ErrorCode::unavailable, "no answer for {} ms", timeout_.count());
  }
}

bool Socket::quiet() const noexcept {
  bool ready = false;
  return !socket_.wait(Await::input, 0, ready) && !ready;
}

bool Socket::ready_in_time(Await awaited, const CancelSignal& cancel) const {
  bool ready = false;
  check_socket(socket_.wait(awaited, static_cast<int>(timeout_.count()), ready, &cancel.wakeup()),
               "cannot wait for the server");
  cancel.check();
  return ready;
}

}  // namespace drywood::redis
