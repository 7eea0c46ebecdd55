// The command's input and output, which may be a file, a pipe or a terminal. The core archive has
// none of it. Bytes pass unchanged, and a terminal's text is UTF-8.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <system_error>

#include "os/file.hpp"
#include "os/socket.hpp"

namespace drywood::os {

enum class Standard { input, output, error };

/// Call first. It makes a closed pipe, a closed stream and a file size limit show as failed writes.
void prepare_standard_streams() noexcept;

class Stream {
 public:
  Stream() = default;
  /// The process's own stream, which this leaves open.
  explicit Stream(Standard which) noexcept;
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  // One of these may be called, once, in place of the stream that it was constructed with.

  std::error_code open_to_read(const Path& path) noexcept;
  /// Creates a file in `folder` that nobody can replace, and that is gone when this is, even if the
  /// process is killed. Until then this process can open it as `name`.
  std::error_code create_temporary(const Path& folder, Path& name);

  /// Whether it is a terminal. As output, one also understands ANSI escapes.
  bool is_terminal() const noexcept;
  /// Whether `path` leads to the same file or pipe.
  bool is_named(const Path& path) const noexcept;

  /// Waits for at least one byte, and shortens `room` to what has come: nothing at the end. It must
  /// have space for a few characters.
  std::error_code read(std::span<char>& room) const noexcept;
  std::error_code write(std::string_view bytes) const noexcept;

  /// Whether `read` would return without waiting.
  bool ready() const noexcept;
  /// Whether a file or a pipe holds bytes that have not been read.
  bool has_unread_bytes() const noexcept;

  /// Waits at most until `input`, if there is one, is ready, or `wakeup` has rung, or the time is
  /// up. A negative time has no end. Returns whether the input is ready.
  static bool wait(const Stream* input, const Wakeup& wakeup, int milliseconds) noexcept;

 private:
  std::intptr_t handle_ = -1;
  bool owned_ = false;
};

}  // namespace drywood::os
