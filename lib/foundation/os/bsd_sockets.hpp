// The system's socket headers, and one spelling for what differs between Winsock and POSIX.
#pragma once

#include <array>
#include <cerrno>
#include <cstdint>
#include <span>

#ifdef _WIN32
#include "os/windows.hpp"
// These need windows.h first.
#include <winsock2.h>
#include <ws2tcpip.h>
#else
#include <arpa/inet.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>
#endif

namespace drywood::os::bsd {

#ifdef _WIN32

using Handle = SOCKET;
using Length = int;

constexpr int would_block = WSAEWOULDBLOCK;
constexpr int in_progress = WSAEWOULDBLOCK;
constexpr int interrupted = WSAEINTR;
constexpr int refused = WSAECONNREFUSED;
/// The second is for a port that its holder has exclusively, or that Hyper-V has reserved.
constexpr std::array address_in_use{WSAEADDRINUSE, WSAEACCES};
constexpr std::array exhausted{WSAEMFILE, WSAENOBUFS};
constexpr int shut_output = SD_SEND;
constexpr int shut_both = SD_BOTH;
constexpr int send_flags = 0;
/// Without it, another program could bind one address of a port that listens on all, and get its
/// clients. A port can be bound again at once without SO_REUSEADDR, which here would share it.
constexpr int bind_option = SO_EXCLUSIVEADDRUSE;
/// `shutdown` may not end another thread's wait here, so that must look up this often.
constexpr int longest_poll_ms = 100;

/// Winsock counts its users, so this disturbs no host.
inline void start() noexcept {
  [[maybe_unused]] static const int started = [] {
    WSADATA data;
    return WSAStartup(MAKEWORD(2, 2), &data);
  }();
}

inline int last_error() noexcept { return WSAGetLastError(); }
inline void close(Handle socket) noexcept { closesocket(socket); }

inline Handle open(int family, int type = SOCK_STREAM) noexcept {
  start();
  return WSASocketW(family, type, 0, nullptr, 0, WSA_FLAG_OVERLAPPED | WSA_FLAG_NO_HANDLE_INHERIT);
}

inline void prepare(Handle socket) noexcept {
  u_long on = 1;
  ioctlsocket(socket, static_cast<long>(FIONBIO), &on);
}

/// Two datagram sockets on the loopback address, each of which hears only the other.
inline bool open_pair(std::array<Handle, 2>& ends) noexcept {
  std::array<sockaddr_in, 2> names{};
  const auto name = [&](std::size_t end) { return reinterpret_cast<sockaddr*>(&names[end]); };
  int size = sizeof(sockaddr_in);
  for (std::size_t end = 0; end < 2; ++end) {
    names[end].sin_family = AF_INET;
    names[end].sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    ends[end] = open(AF_INET, SOCK_DGRAM);
    if (ends[end] == INVALID_SOCKET || bind(ends[end], name(end), size) != 0 ||
        getsockname(ends[end], name(end), &size) != 0) {
      return false;
    }
  }
  return connect(ends[0], name(1), size) == 0 && connect(ends[1], name(0), size) == 0;
}

inline int poll(std::span<pollfd> watched, int milliseconds) noexcept {
  return WSAPoll(watched.data(), static_cast<ULONG>(watched.size()), milliseconds);
}

#else

using Handle = int;
using Length = std::size_t;

constexpr int would_block = EAGAIN;
constexpr int in_progress = EINPROGRESS;
constexpr int interrupted = EINTR;
constexpr int refused = ECONNREFUSED;
constexpr std::array address_in_use{EADDRINUSE};
constexpr std::array exhausted{EMFILE, ENFILE, ENOBUFS, ENOMEM};
constexpr int shut_output = SHUT_WR;
constexpr int shut_both = SHUT_RDWR;
#ifdef MSG_NOSIGNAL
constexpr int send_flags = MSG_NOSIGNAL;
#else
constexpr int send_flags = 0;
#endif
/// With it, no child that another thread starts can inherit a socket before `prepare`.
#ifdef SOCK_CLOEXEC
constexpr int stream_type = SOCK_STREAM | SOCK_CLOEXEC;
#else
constexpr int stream_type = SOCK_STREAM;
#endif
constexpr int bind_option = SO_REUSEADDR;
constexpr int longest_poll_ms = INT32_MAX;

inline void start() noexcept {}
inline int last_error() noexcept { return errno; }
inline void close(Handle socket) noexcept { ::close(socket); }
inline Handle open(int family) noexcept { return ::socket(family, stream_type, 0); }

inline void prepare(Handle socket) noexcept {
  fcntl(socket, F_SETFD, FD_CLOEXEC);
  fcntl(socket, F_SETFL, O_NONBLOCK);
#ifdef SO_NOSIGPIPE
  const int on = 1;
  setsockopt(socket, SOL_SOCKET, SO_NOSIGPIPE, &on, sizeof on);
#endif
}

inline bool open_pair(std::array<Handle, 2>& ends) noexcept {
  return socketpair(AF_UNIX, stream_type, 0, ends.data()) == 0;
}

inline int poll(std::span<pollfd> watched, int milliseconds) noexcept {
  return ::poll(watched.data(), static_cast<nfds_t>(watched.size()), milliseconds);
}

#endif

}  // namespace drywood::os::bsd
