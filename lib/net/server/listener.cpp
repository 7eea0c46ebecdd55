#include "server/listener.hpp"

#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/error.hpp"

namespace drywood::server {
namespace {

constexpr std::size_t spare_connections = 256;

/// Two for each request, because a client may be back before its old connection is seen to be dead.
std::size_t slot_count(const ServerOptions& options) { return 2 * options.max_requests; }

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
void reserve_descriptors(std::size_t pins, const ServerOptions& options) {
  const rlim_t needed = 2 * pins + spare_connections + 128;
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= needed) return;
  limit.rlim_cur = std::min(needed, limit.rlim_max);
  if (setrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur == needed) return;
  options.log(format_text(
      "A full load needs {} open files. Raise `ulimit -n`, or lower --max-queue", needed));
}

}  // namespace

Port::Port(const std::string& host, std::size_t number) {
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int code = getaddrinfo(host.c_str(), std::to_string(number).c_str(), &wanted, &found)) {
    fail(ErrorCode::io, "--host {}: {}", host, gai_strerror(code));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> addresses(found, freeaddrinfo);
  for (; found != nullptr; found = found->ai_next) {
    socket_ = bound_socket(*found);
    if (socket_ >= 0 || errno == EADDRINUSE) break;
  }
  if (socket_ < 0)
    fail(ErrorCode::io, "cannot listen on {} port {}: {}", host, number, std::strerror(errno));

  const LocalAddress own(socket_);
  const bool ipv6 = own.ip.find(':') != std::string::npos;
  url_ = format_text("http://{}:{}", ipv6 ? '[' + own.ip + ']' : own.ip, own.port);
  loopback_ = own.loopback();
}

Port::~Port() { close(socket_); }

Listener::Listener(const Port& port, const ServerOptions& options, Handler handler)
    : port_(port), options_(options), handler_(std::move(handler)), slots_(slot_count(options)) {
  reserve_descriptors(slot_count(options), options);
  if (listen(port.socket(), SOMAXCONN) != 0) {
    fail(ErrorCode::io, "cannot listen on {}: {}", port.url(), std::strerror(errno));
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
    const bool pending = poll(&watched, 1, 200) > 0;
    std::unique_lock lock(mutex_);
    clients_.remove_if([](const Client& client) { return !client.connection; });
    if (!pending) continue;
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
  if (clients_.size() >= slot_count(options_) + spare_connections) drop_oldest();
  Client& client = clients_.emplace_back();
  Connection& connection = client.connection.emplace(socket, options_.client_timeout, slots_);
  try {
    client.thread = std::jthread([this, &client, &connection] {
      try {
        handler_(connection);
      } catch (const std::exception& error) {
        options_.log(format_text("A connection failed: {}", error.what()));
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
  TenantUsage shares;
  for (Client& client : clients_) {
    if (client.dropped || !client.connection || client.connection->pinned()) continue;
    shares.add(unpinned.emplace_back(&client, client.connection->tenant()).second);
  }
  if (unpinned.empty()) return;
  const std::string largest = shares.largest();
  Client* oldest = nullptr;
  Time since = never;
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

}  // namespace drywood::server
