// Accepts connections, and gives each a thread.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "server/connection.hpp"
#include "server/options.hpp"

namespace drywood::server {

/// A socket that is bound to its port. Clients are refused until a `Listener` takes it.
class Port {
 public:
  /// Number 0 takes any free port.
  Port(const std::string& host, std::size_t number);

  const os::Socket& socket() const { return socket_; }
  const std::string& url() const { return url_; }
  bool loopback() const { return loopback_; }

 private:
  os::Socket socket_;
  std::string url_;
  bool loopback_ = false;
};

/// There is always room for a new connection: only so many can be pinned, and when the spare
/// places are taken too, the tenant with the most unpinned connections loses its oldest.
class Listener {
 public:
  using Handler = std::function<void(Connection&)>;

  Listener(const Port& port, const ServerOptions& options, Handler handler);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  /// Cuts every connection, and waits for the handlers.
  ~Listener();

  /// Connections that wait for an answer, or receive one.
  std::size_t pinned() const { return slots_.taken(); }

 private:
  struct Client {
    std::optional<Connection> connection;  ///< Empty once its thread is done.
    bool dropped = false;
    std::jthread thread;
  };

  void accept_clients(const std::stop_token& stop);
  void admit(os::Socket socket);
  void drop_oldest();

  const Port& port_;
  const ServerOptions& options_;
  Handler handler_;
  WaitingSlots slots_;
  std::mutex mutex_;           ///< Guards the end of each client's `connection`.
  std::list<Client> clients_;  ///< Only the accepting thread changes the list.
  std::jthread acceptor_;
};

}  // namespace drywood::server
