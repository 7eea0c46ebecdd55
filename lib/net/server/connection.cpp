#include "server/connection.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace drywood::server {

LocalAddress::LocalAddress(const os::Socket& socket) {
  std::tie(ip, port) = socket.local_address();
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

Connection::Connection(os::Socket socket, Time timeout, WaitingSlots& slots)
    : socket_(std::move(socket)), timeout_(timeout), slots_(slots) {
  socket_.tune_for_requests();
  // A peer that vanishes sends no packet. Without probes, its request would run on for many
  // minutes.
  socket_.drop_silent_peer(static_cast<int>(std::ceil(timeout / 1000)));
}

Connection::~Connection() { unpin(); }

bool Connection::await(os::Socket::Await awaited, Time deadline) const {
  const Time left = std::ceil(deadline - steady_time());
  bool ready = false;
  return left > 0 && !socket_.wait(awaited, static_cast<int>(left), ready) && ready;
}

bool Connection::fill(Time deadline) {
  while (await(os::Socket::Await::input, deadline)) {
    const os::Transferred received = socket_.receive(buffer_);
    if (received.ended || received.error) return false;
    if (received.bytes == 0) continue;
    unread_ = std::span(buffer_).first(received.bytes);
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
    const os::Transferred sent = socket_.send(bytes);
    bytes.remove_prefix(sent.bytes);
    if (sent.error || (sent.bytes == 0 && !await(os::Socket::Await::room, deadline))) {
      cut();
      return false;
    }
  }
  return true;
}

bool Connection::peer_left() const {
  char byte = 0;
  const os::Transferred next = socket_.receive({&byte, 1}, true);
  return next.ended || next.error;
}

void Connection::linger() {
  socket_.end_output();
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

void Connection::cut() const { socket_.cut(); }

}  // namespace drywood::server
