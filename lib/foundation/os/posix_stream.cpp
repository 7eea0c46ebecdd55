// For Linux, macOS and other POSIX systems.
#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "os/posix.hpp"
#include "os/stream.hpp"

namespace drywood::os {
namespace {

/// After a read or write has failed, whether to try again. A parent process may have left a pipe in
/// non-blocking mode, and then this waits for `event` there.
bool may_retry(int stream, short event) noexcept {
  if (errno != EAGAIN) return errno == EINTR;
  pollfd wanted{stream, event, 0};
  return poll(&wanted, 1, -1) >= 0 || errno == EINTR;
}

}  // namespace

void prepare_standard_streams() noexcept {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // Otherwise the next file opened would take the closed stream's number, and get its output.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", O_RDONLY) < 0) break;
  }
}

Stream::Stream(Standard which) noexcept : handle_(static_cast<int>(which)) {}

Stream::~Stream() {
  if (owned_) close(descriptor(handle_));
}

std::error_code Stream::open_to_read(const Path& path) noexcept {
  handle_ = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  owned_ = handle_ >= 0;
  return error_if(!owned_);
}

std::error_code Stream::create_temporary(const Path& folder, Path& name) {
  std::string pattern = (folder / "drywood-XXXXXX").string();
  handle_ = mkstemp(pattern.data());
  owned_ = handle_ >= 0;
  if (!owned_) return error_if(true);
  unlink(pattern.c_str());
  name = "/dev/fd/" + std::to_string(handle_);
  return {};
}

bool Stream::is_terminal() const noexcept { return isatty(descriptor(handle_)) != 0; }

bool Stream::is_named(const Path& path) const noexcept {
  struct stat named {};
  struct stat held {};
  return stat(path.c_str(), &named) == 0 && fstat(descriptor(handle_), &held) == 0 &&
         named.st_dev == held.st_dev && named.st_ino == held.st_ino;
}

std::error_code Stream::read(std::span<char>& room) const noexcept {
  ssize_t count = 0;
  while ((count = ::read(descriptor(handle_), room.data(), room.size())) < 0) {
    if (!may_retry(descriptor(handle_), POLLIN)) return error_if(true);
  }
  room = room.first(static_cast<std::size_t>(count));
  return {};
}

std::error_code Stream::write(std::string_view bytes) const noexcept {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor(handle_), bytes.data(), bytes.size());
    if (count < 0 && !may_retry(descriptor(handle_), POLLOUT)) return error_if(true);
    if (count > 0) bytes.remove_prefix(static_cast<std::size_t>(count));
  }
  return {};
}

bool Stream::ready() const noexcept {
  pollfd watched{descriptor(handle_), POLLIN, 0};
  return poll(&watched, 1, 0) > 0;
}

bool Stream::has_unread_bytes() const noexcept {
  int waiting = 0;
  return ioctl(descriptor(handle_), FIONREAD, &waiting) == 0 && waiting > 0;
}

bool Stream::wait(const Stream* input, const Wakeup& wakeup, int milliseconds) noexcept {
  std::array<pollfd, 2> sources{{{input != nullptr ? descriptor(input->handle_) : -1, POLLIN, 0},
                                 {descriptor(wakeup.socket().handle()), POLLIN, 0}}};
  return poll(sources.data(), sources.size(), milliseconds) > 0 && sources[0].revents != 0;
}

}  // namespace drywood::os
