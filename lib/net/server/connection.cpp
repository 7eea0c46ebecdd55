#include "server/connection.hpp"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>

namespace drywood::server {
namespace {

bool worth_retrying() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

LocalAddress::LocalAddress(int socket) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  std::array<char, NI_MAXHOST> name{};
  std::array<char, NI_MAXSERV> service{};
  getsockname(socket, address, &size);
  getnameinfo(address, size, name.data(), name.size(), service.data(), service.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  ip = name.data();
  port = service.data();
}

bool LocalAddress::loopback() const {
  return ip.starts_with("127.") || ip.starts_with("::ffff:127.") || ip == "::1";
}

bool WaitingSlots::take(const Connection& connection) {
  const std::string tenant = connection.tenant();
  const std::lock_guard lock(mutex_);
  holders_.emplace_back(&connection, tenant);
  usage_.add(tenant);
  if (holders_.size() <= capacity_) return true;
  const std::string largest = usage_.largest(tenant);
  const auto newest = std::find_if(holders_.rbegin(), holders_.rend(),
                                   [&](const auto& holder) { return holder.second == largest; });
  if (largest != tenant) newest->first->cut();
  holders_.erase(std::next(newest).base());
  usage_.remove(largest);
  return largest != tenant;
}

void WaitingSlots::release(const Connection& connection) {
  const std::lock_guard lock(mutex_);
  const auto own = std::find_if(holders_.begin(), holders_.end(),
                                [&](const auto& holder) { return holder.first == &connection; });
  if (own == holders_.end()) return;  // Its place went to another tenant.
  usage_.remove(own->second);
  holders_.erase(own);
}

std::size_t WaitingSlots::taken() const {
  const std::lock_guard lock(mutex_);
  return holders_.size();
}

Connection::Connection(int socket, Time timeout, WaitingSlots& slots)
    : socket_(socket), timeout_(timeout), slots_(slots) {
  const int on = 1;
  setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  fcntl(socket_, F_SETFL, O_NONBLOCK);
#ifdef TCP_USER_TIMEOUT
  // A peer that vanishes sends no packet. Without probes, its request would run on for many
  // minutes.
  const auto seconds = static_cast<int>(std::ceil(timeout / 1000));
  const int between_probes = std::clamp(seconds / 4, 1, 3600);
  const int milliseconds = 1000 * seconds;
  setsockopt(socket_, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
  setsockopt(socket_, IPPROTO_TCP, TCP_KEEPIDLE, &between_probes, sizeof between_probes);
  setsockopt(socket_, IPPROTO_TCP, TCP_KEEPINTVL, &between_probes, sizeof between_probes);
  setsockopt(socket_, IPPROTO_TCP, TCP_USER_TIMEOUT, &milliseconds, sizeof milliseconds);
#endif
}

Connection::~Connection() {
  unpin();
  close(socket_);
}

bool Connection::await(short events, Time deadline) const {
  for (;;) {
    const Time left = std::ceil(deadline - steady_time());
    if (left <= 0) return false;
    pollfd watched{socket_, events, 0};
    const int ready = poll(&watched, 1, static_cast<int>(left));
    if (ready >= 0 || errno != EINTR) return ready > 0;
  }
}

bool Connection::fill(Time deadline) {
  while (await(POLLIN, deadline)) {
    const ssize_t size = recv(socket_, buffer_.data(), buffer_.size(), 0);
    if (size < 0 && worth_retrying()) continue;
    if (size <= 0) return false;
    unread_ = std::span(buffer_).first(static_cast<std::size_t>(size));
    return true;
  }
  violation_ = Violation::too_slow;
  return false;
}

bool Connection::await_request() {
  if (unread_.empty() && !fill(steady_time() + timeout_)) return false;
  active_since_ = steady_time();
  return true;
}

std::size_t Connection::read(std::span<char> target) {
  if (violation_ == Violation::none && allowed_ == 0) violation_ = Violation::too_large;
  if (violation_ != Violation::none) return 0;
  if (unread_.empty() && !fill(active_since() + timeout_)) return 0;
  const std::size_t size = std::min({target.size(), unread_.size(), allowed_});
  std::copy_n(unread_.begin(), size, target.begin());
  unread_ = unread_.subspan(size);
  allowed_ -= size;
  return size;
}

bool Connection::write(std::string_view bytes) {
  const Time deadline = steady_time() + timeout_;
  while (!bytes.empty()) {
    const ssize_t size = send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (size >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(size));
    } else if (!worth_retrying() || !await(POLLOUT, deadline)) {
      cut();
      return false;
    }
  }
  return true;
}

bool Connection::peer_left() const {
  char byte = 0;
  const ssize_t size = recv(socket_, &byte, 1, MSG_PEEK);
  return size == 0 || (size < 0 && !worth_retrying());
}

void Connection::linger() {
  shutdown(socket_, SHUT_WR);
  const Time deadline = steady_time() + 5000;
  while (fill(deadline)) unread_ = {};
}

void Connection::set_tenant(const std::string& tenant) {
  const std::lock_guard lock(tenant_mutex_);
  tenant_ = tenant;
}

std::string Connection::tenant() const {
  const std::lock_guard lock(tenant_mutex_);
  return tenant_;
}

bool Connection::pin() {
  if (pinned_) return true;
  pinned_ = slots_.take(*this);
  return pinned_;
}

void Connection::unpin() {
  if (!pinned_) return;
  active_since_ = steady_time();
  pinned_ = false;
  slots_.release(*this);
}

void Connection::cut() const { shutdown(socket_, SHUT_RDWR); }

}  // namespace drywood::server
