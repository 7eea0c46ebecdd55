#include "listener.hpp"

#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "console.hpp"
#include "failure.hpp"

namespace drywood::cli {
namespace {

constexpr std::size_t spare_connections = 256;

/// -1, with `errno` set, if the system refuses.
int bound_socket(const addrinfo& address) {
  const int socket = ::socket(address.ai_family, address.ai_socktype, address.ai_protocol);
  if (socket < 0) return -1;
  const int on = 1;
  setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  fcntl(socket, F_SETFL, O_NONBLOCK);
  if (bind(socket, address.ai_addr, address.ai_addrlen) == 0) return socket;
  const int cause = errno;
  close(socket);
  errno = cause;
  return -1;
}

/// Each pinned connection may need a second descriptor, to an upstream.
void reserve_descriptors(std::size_t pins) {
  const rlim_t needed = 2 * pins + spare_connections + 128;
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= needed) return;
  limit.rlim_cur = std::min(needed, limit.rlim_max);
  if (setrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur == needed) return;
  note(fmt::format("A full load needs {} open files. Raise `ulimit -n`, or lower --max-queue",
                   needed));
}

}  // namespace

Port::Port(const std::string& host, std::size_t number) {
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int code = getaddrinfo(host.c_str(), std::to_string(number).c_str(), &wanted, &found)) {
    fail("--host {}: {}", host, gai_strerror(code));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> addresses(found, freeaddrinfo);
  for (; found != nullptr; found = found->ai_next) {
    socket_ = bound_socket(*found);
    if (socket_ >= 0 || errno == EADDRINUSE) break;
  }
  if (socket_ < 0) fail("cannot listen on {} port {}: {}", host, number, std::strerror(errno));

  const LocalAddress own(socket_);
  const bool ipv6 = own.ip.find(':') != std::string::npos;
  url_ = fmt::format("http://{}:{}", ipv6 ? '[' + own.ip + ']' : own.ip, own.port);
  loopback_ = own.loopback();
}

Port::~Port() { close(socket_); }

Listener::Listener(const Port& port, std::size_t pins, Clock::duration patience, Handler handler)
    : port_(port),
      most_clients_(pins + spare_connections),
      patience_(patience),
      handler_(std::move(handler)),
      pins_(pins) {
  reserve_descriptors(pins);
  if (listen(port.socket(), SOMAXCONN) != 0) {
    fail("cannot listen on {}: {}", port.url(), std::strerror(errno));
  }
  acceptor_ = std::jthread([this](const std::stop_token& stop) { accept_clients(stop); });
}

Listener::~Listener() {
  acceptor_ = {};
  const std::lock_guard lock(mutex_);
  for (const Client& client : clients_) {
    if (client.connection) client.connection->cut();
  }
}

void Listener::accept_clients(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    pollfd watched{port_.socket(), POLLIN, 0};
    const bool knocked = poll(&watched, 1, 200) > 0;
    std::unique_lock lock(mutex_);
    clients_.remove_if([](const Client& client) { return !client.connection; });
    if (!knocked) continue;
    const int socket = accept(port_.socket(), nullptr, nullptr);
    if (socket >= 0) {
      admit(socket);
    } else if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
      drop_oldest();
      lock.unlock();
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  }
}

void Listener::admit(int socket) {
  if (clients_.size() >= most_clients_) drop_oldest();
  Client& client = clients_.emplace_back();
  Connection& connection = client.connection.emplace(socket, patience_, pins_);
  try {
    client.thread = std::jthread([this, &client, &connection] {
      try {
        handler_(connection);
      } catch (const std::exception& error) {
        note(fmt::format("A connection failed: {}", error.what()));
      }
      const std::lock_guard lock(mutex_);
      client.connection.reset();
    });
  } catch (const std::system_error&) {  // The system has no thread to spare.
    clients_.pop_back();
    drop_oldest();
  }
}

void Listener::drop_oldest() {
  std::vector<std::pair<Client*, std::string>> unpinned;
  Shares shares;
  for (Client& client : clients_) {
    if (client.dropped || !client.connection || client.connection->pinned()) continue;
    shares.add(unpinned.emplace_back(&client, client.connection->tenant()).second);
  }
  if (unpinned.empty()) return;
  const std::string largest = shares.largest();
  Client* oldest = nullptr;
  Clock::time_point since = Clock::time_point::max();
  for (const auto& [candidate, tenant] : unpinned) {
    Client& client = *candidate;
    if (tenant != largest || !client.connection) continue;
    if (client.connection->active_since() >= since) continue;
    since = client.connection->active_since();
    oldest = &client;
  }
  if (oldest == nullptr || !oldest->connection) return;
  oldest->dropped = true;
  oldest->connection->cut();
}

}  // namespace drywood::cli
