#include "os/socket.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <memory>

#include "os/bsd_sockets.hpp"

namespace drywood::os {
namespace {

std::error_code socket_error(int number) noexcept { return {number, std::system_category()}; }

std::error_code socket_error_if(bool failed) noexcept {
  return failed ? socket_error(bsd::last_error()) : std::error_code();
}

bsd::Handle native_socket(std::intptr_t handle) noexcept {
  return static_cast<bsd::Handle>(handle);
}

const sockaddr* name_of(const SocketAddress& address) noexcept {
  return reinterpret_cast<const sockaddr*>(address.bytes.data());
}

std::intptr_t open_for(const SocketAddress& address) noexcept {
  return static_cast<std::intptr_t>(bsd::open(name_of(address)->sa_family));
}

void set_option(std::intptr_t handle, int level, int option, int value) noexcept {
  setsockopt(native_socket(handle), level, option, reinterpret_cast<const char*>(&value),
             sizeof value);
}

/// 0 if the system does not say.
int read_option(std::intptr_t handle, int option) noexcept {
  int value = 0;
  socklen_t size = sizeof value;
  getsockopt(native_socket(handle), SOL_SOCKET, option, reinterpret_cast<char*>(&value), &size);
  return value;
}

bsd::Length length_of(std::size_t size) noexcept {
  return static_cast<bsd::Length>(std::min(size, std::size_t{1} << 30));
}

Transferred outcome_of(std::ptrdiff_t result) noexcept {
  if (result >= 0) return {.bytes = static_cast<std::size_t>(result)};
  const int cause = bsd::last_error();
  if (cause == bsd::would_block || cause == bsd::interrupted) return {};
  return {.error = socket_error(cause)};
}

}  // namespace

std::vector<SocketAddress> resolve(const std::string& host, std::size_t port,
                                   std::string& problem) {
  bsd::start();
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  wanted.ai_flags = AI_NUMERICSERV;
  addrinfo* first = nullptr;
  if (const int code = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &wanted, &first)) {
#ifdef _WIN32
    problem = socket_error(code).message();  // There, `gai_strerror` is not safe between threads.
#else
    problem = gai_strerror(code);
#endif
    return {};
  }
  const auto release = [](addrinfo* list) { freeaddrinfo(list); };
  const std::unique_ptr<addrinfo, decltype(release)> owner(first, release);
  std::vector<SocketAddress> addresses;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    SocketAddress& address = addresses.emplace_back();
    address.size = std::min<std::size_t>(entry->ai_addrlen, address.bytes.size());
    std::memcpy(address.bytes.data(), entry->ai_addr, address.size);
  }
  return addresses;
}

bool is_ip_address(const std::string& text) noexcept {
  in6_addr address{};
  return inet_pton(AF_INET, text.c_str(), &address) == 1 ||
         inet_pton(AF_INET6, text.c_str(), &address) == 1;
}

bool means_refused(std::error_code error) noexcept { return error.value() == bsd::refused; }

bool means_port_taken(std::error_code error) noexcept {
  return std::ranges::count(bsd::address_in_use, error.value()) != 0;
}

bool means_too_many_sockets(std::error_code error) noexcept {
  return std::ranges::count(bsd::exhausted, error.value()) != 0;
}

Socket::~Socket() {
  if (is_open()) bsd::close(native_socket(handle_));
}

std::error_code Socket::adopt(std::intptr_t handle) noexcept {
  const std::error_code error = socket_error_if(handle == closed);
  if (is_open()) bsd::close(native_socket(handle_));
  handle_ = handle;
  if (!error) bsd::prepare(native_socket(handle_));
  return error;
}

std::error_code Socket::connect(const SocketAddress& address) noexcept {
  if (const std::error_code error = adopt(open_for(address))) return error;
  const std::error_code error =
      socket_error_if(::connect(native_socket(handle_), name_of(address),
                                static_cast<socklen_t>(address.size)) != 0);
  const bool begun = error.value() == bsd::in_progress || error.value() == bsd::interrupted;
  return begun ? std::error_code() : error;
}

std::error_code Socket::connect_result() const noexcept {
  return socket_error(read_option(handle_, SO_ERROR));
}

std::error_code Socket::bind(const SocketAddress& address) noexcept {
  if (const std::error_code error = adopt(open_for(address))) return error;
  set_option(handle_, SOL_SOCKET, bsd::bind_option, 1);
  return socket_error_if(
      ::bind(native_socket(handle_), name_of(address), static_cast<socklen_t>(address.size)) != 0);
}

std::error_code Socket::listen() const noexcept {
  return socket_error_if(::listen(native_socket(handle_), SOMAXCONN) != 0);
}

std::error_code Socket::accept(Socket& client) const noexcept {
  return client.adopt(
      static_cast<std::intptr_t>(::accept(native_socket(handle_), nullptr, nullptr)));
}

std::pair<std::string, std::string> Socket::local_address() const {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  std::array<char, NI_MAXHOST> name{};
  std::array<char, NI_MAXSERV> service{};
  getsockname(native_socket(handle_), address, &size);
  getnameinfo(address, size, name.data(), NI_MAXHOST, service.data(), NI_MAXSERV,
              NI_NUMERICHOST | NI_NUMERICSERV);
  return {name.data(), service.data()};
}

void Socket::tune_for_requests() const noexcept {
  set_option(handle_, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(handle_, SOL_SOCKET, SO_KEEPALIVE, 1);
}

void Socket::drop_silent_peer(int seconds) const noexcept {
#if defined(_WIN32)
  // TCP_KEEPIDLE, TCP_KEEPINTVL and TCP_KEEPCNT, which MinGW's headers lack.
  constexpr std::array options{3, 17, 16};
#elif defined(__APPLE__)
  constexpr std::array options{TCP_KEEPALIVE, TCP_KEEPINTVL, TCP_KEEPCNT};
#else
  constexpr std::array options{TCP_KEEPIDLE, TCP_KEEPINTVL, TCP_KEEPCNT};
#endif
  const int between_probes = std::clamp(seconds / 4, 1, 3600);
  const std::array values{between_probes, between_probes,
                          std::max(seconds / between_probes - 1, 1)};
  for (std::size_t i = 0; i < options.size(); ++i) {
    set_option(handle_, IPPROTO_TCP, options[i], values[i]);
  }
#ifdef TCP_USER_TIMEOUT
  // No probes go out while data waits for its acknowledgement.
  set_option(handle_, IPPROTO_TCP, TCP_USER_TIMEOUT, 1000 * seconds);
#endif
}

Transferred Socket::send(std::string_view bytes) const noexcept {
  return outcome_of(
      ::send(native_socket(handle_), bytes.data(), length_of(bytes.size()), bsd::send_flags));
}

Transferred Socket::receive(std::span<char> room, bool peek) const noexcept {
  const std::ptrdiff_t result =
      recv(native_socket(handle_), room.data(), length_of(room.size()), peek ? MSG_PEEK : 0);
  Transferred outcome = outcome_of(result);
  outcome.ended = result == 0 || (result < 0 && cut_);
  return outcome;
}

int Socket::unsent_bytes() const noexcept {
#if defined(__APPLE__)
  return read_option(handle_, SO_NWRITE);
#elif defined(TIOCOUTQ)
  int count = 0;
  return ioctl(native_socket(handle_), TIOCOUTQ, &count) == 0 ? count : 0;
#else
  return 0;
#endif
}

std::error_code Socket::wait(Await awaited, int milliseconds, bool& ready,
                             const Wakeup* wakeup) const noexcept {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point deadline = Clock::now() + std::chrono::milliseconds(milliseconds);
  const auto events = static_cast<short>((awaited != Await::room ? POLLIN : 0) |
                                         (awaited != Await::input ? POLLOUT : 0));
  std::array<pollfd, 2> watched{{{native_socket(handle_), events, 0}}};
  if (wakeup != nullptr) watched[1] = {native_socket(wakeup->socket().handle_), POLLIN, 0};
  for (std::int64_t left = milliseconds;;) {
    const auto slice = static_cast<int>(std::clamp<std::int64_t>(left, 0, bsd::longest_poll_ms));
    const int found = bsd::poll(std::span(watched).first(wakeup != nullptr ? 2 : 1), slice);
    const std::error_code error = socket_error_if(found < 0);
    ready = cut_ || (found > 0 && watched[0].revents != 0);
    if (error && error.value() != bsd::interrupted) return error;
    left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
    if (ready || found > 0 || (found == 0 && left <= 0)) return {};
  }
}

void Socket::end_output() const noexcept { shutdown(native_socket(handle_), bsd::shut_output); }

void Socket::cut() const noexcept {
  shutdown(native_socket(handle_), bsd::shut_both);
  cut_ = true;
}

std::error_code Wakeup::open() noexcept {
  std::array ends{native_socket(Socket::closed), native_socket(Socket::closed)};
  const std::error_code error = socket_error_if(!bsd::open_pair(ends));
  sender_.adopt(static_cast<std::intptr_t>(ends[0]));
  receiver_.adopt(static_cast<std::intptr_t>(ends[1]));
  return error;
}

// If there is no room, earlier rings are still waiting.
void Wakeup::ring() const noexcept { sender_.send("!"); }

void Wakeup::clear() const noexcept {
  for (std::array<char, 64> rings{}; receiver_.receive(rings).bytes != 0;) {
  }
}

#ifdef __linux__

PipeSignalBlock::PipeSignalBlock() noexcept {
  sigemptyset(&pipe_);
  sigaddset(&pipe_, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &pipe_, &before_);
}

PipeSignalBlock::~PipeSignalBlock() {
  if (sigismember(&before_, SIGPIPE) == 1) return;
  const timespec no_wait{};
  sigtimedwait(&pipe_, nullptr, &no_wait);
  pthread_sigmask(SIG_UNBLOCK, &pipe_, nullptr);
}

#endif

}  // namespace drywood::os
