#include "server/listener.hpp"

#include "base/error.hpp"
#include "os/program.hpp"

namespace drywood::server {
namespace {

constexpr std::size_t spare_connections = 256;

/// Two for each request, because a client may be back before its old connection is seen to be dead.
std::size_t slot_count(const ServerOptions& options) { return 2 * options.max_requests; }

/// Each pinned connection may need a second descriptor, to an upstream.
void reserve_descriptors(std::size_t pins, const ServerOptions& options) {
  const std::size_t needed = 2 * pins + spare_connections + 128;
  if (os::allow_open_files(needed)) return;
  options.log(format_text(
      "A full load needs {} open files. Raise `ulimit -n`, or lower --max-queue", needed));
}

}  // namespace

Port::Port(const std::string& host, std::size_t number) {
  std::string problem;
  const std::vector<os::SocketAddress> addresses = os::resolve(host, number, problem);
  if (addresses.empty()) fail(ErrorCode::io, "--host {}: {}", host, problem);
  std::error_code error;
  for (const os::SocketAddress& address : addresses) {
    error = socket_.bind(address);
    if (!error || os::means_port_taken(error)) break;
  }
  if (error) fail(ErrorCode::io, "cannot listen on {} port {}: {}", host, number, error.message());

  const LocalAddress own(socket_);
  const bool ipv6 = own.ip.find(':') != std::string::npos;
  url_ = format_text("http://{}:{}", ipv6 ? '[' + own.ip + ']' : own.ip, own.port);
  loopback_ = own.loopback();
}

Listener::Listener(const Port& port, const ServerOptions& options, Handler handler)
    : port_(port), options_(options), handler_(std::move(handler)), slots_(slot_count(options)) {
  reserve_descriptors(slot_count(options), options);
  if (const std::error_code error = port.socket().listen()) {
    fail(ErrorCode::io, "cannot listen on {}: {}", port.url(), error.message());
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
    bool pending = false;
    port_.socket().wait(os::Socket::Await::input, 200, pending);
    std::unique_lock lock(mutex_);
    clients_.remove_if([](const Client& client) { return !client.connection; });
    if (!pending) continue;
    os::Socket socket;
    if (const std::error_code error = port_.socket().accept(socket); !error) {
      admit(std::move(socket));
    } else if (os::means_too_many_sockets(error)) {
      drop_oldest();
      lock.unlock();
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  }
}

void Listener::admit(os::Socket socket) {
  if (clients_.size() >= slot_count(options_) + spare_connections) drop_oldest();
  Client& client = clients_.emplace_back();
  Connection& connection =
      client.connection.emplace(std::move(socket), options_.client_timeout, slots_);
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
