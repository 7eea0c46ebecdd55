#include "redis/socket.hpp"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <system_error>

#include "base/error.hpp"

namespace drywood::redis {
namespace {

[[noreturn]] void system_failure(std::string_view what, int code = errno) {
  fail(ErrorCode::unavailable, "{}: {}", what, std::generic_category().message(code));
}

std::size_t bytes_moved(ssize_t result) {
  if (result >= 0) return static_cast<std::size_t>(result);
  if (errno != EAGAIN && errno != EINTR) system_failure("the connection broke");
  return 0;
}

void turn_on(int descriptor, int level, int option) noexcept {
  const int on = 1;
  ::setsockopt(descriptor, level, option, &on, sizeof on);
}

}  // namespace

CancelSignal::Pipe::Pipe() {
  if (::pipe2(ends, O_CLOEXEC) != 0) system_failure("cannot make a pipe");
}

CancelSignal::Pipe::~Pipe() {
  for (const int end : ends) ::close(end);
}

void CancelSignal::Ring::operator()() const noexcept {
  // One byte into an empty pipe cannot fail.
  [[maybe_unused]] const ssize_t written = ::write(descriptor, "", 1);
}

void CancelSignal::check() const {
  if (stop_.stop_requested()) fail(ErrorCode::cancelled, "the call to Redis was stopped");
}

// Delegating makes the destructor run if this throws.
Socket::Socket(const Address& address, Milliseconds timeout, const CancelSignal& cancel)
    : Socket(std::chrono::ceil<std::chrono::milliseconds>(timeout)) {
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  wanted.ai_flags = AI_NUMERICSERV;
  addrinfo* first = nullptr;
  const std::string port = std::to_string(address.port);
  if (const int code = ::getaddrinfo(address.host.c_str(), port.c_str(), &wanted, &first)) {
    fail(ErrorCode::unavailable, "cannot look up the host: {}", ::gai_strerror(code));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, ::freeaddrinfo);

  int error = 0;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    if (descriptor_ >= 0) ::close(descriptor_);
    descriptor_ = ::socket(entry->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    const bool done =
        descriptor_ >= 0 && ::connect(descriptor_, entry->ai_addr, entry->ai_addrlen) == 0;
    error = done ? 0 : errno;
    if (error == EINPROGRESS || error == EINTR) {
      error = ETIMEDOUT;
      socklen_t size = sizeof error;
      if (ready_in_time(POLLOUT, cancel)) {
        ::getsockopt(descriptor_, SOL_SOCKET, SO_ERROR, &error, &size);
      }
    }
    if (error == 0) break;
  }
  if (error != 0) system_failure("cannot connect", error);
  turn_on(descriptor_, IPPROTO_TCP, TCP_NODELAY);
  turn_on(descriptor_, SOL_SOCKET, SO_KEEPALIVE);
}

Socket::~Socket() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

std::size_t Socket::send(std::string_view bytes) {
  return bytes_moved(::send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL));
}

std::size_t Socket::receive(std::span<char> room) {
  const ssize_t result = ::recv(descriptor_, room.data(), room.size(), 0);
  if (result == 0) fail(ErrorCode::unavailable, "the server closed the connection");
  return bytes_moved(result);
}

void Socket::wait(bool sending, const CancelSignal& cancel) const {
  // On a slow link the system may take longer than the timeout to send what it has been given.
  for (int unsent = unsent_bytes(); !ready_in_time(sending ? POLLIN | POLLOUT : POLLIN, cancel);) {
    const int before = std::exchange(unsent, unsent_bytes());
    if (unsent >= before) fail(ErrorCode::unavailable, "no answer for {} ms", timeout_.count());
  }
}

bool Socket::quiet() const noexcept {
  pollfd watched{descriptor_, POLLIN, 0};
  return ::poll(&watched, 1, 0) == 0;
}

bool Socket::ready_in_time(short events, const CancelSignal& cancel) const {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point deadline = Clock::now() + timeout_;
  while (true) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    pollfd watched[] = {{descriptor_, events, 0}, {cancel.descriptor(), POLLIN, 0}};
    const int ready = ::poll(watched, 2, std::max(static_cast<int>(left.count()), 0));
    if (ready < 0 && errno != EINTR) system_failure("cannot wait for the server");
    cancel.check();
    if (ready >= 0) return ready > 0;
  }
}

int Socket::unsent_bytes() const noexcept {
  int count = 0;
  return ::ioctl(descriptor_, TIOCOUTQ, &count) == 0 ? count : 0;
}

}  // namespace drywood::redis
