// The terminal that the command runs in. The core archive has none of it.
#pragma once

#include <cstddef>
#include <string_view>

#include "os/stream.hpp"

namespace drywood::os {

struct TerminalSize {
  std::size_t rows = 24;
  std::size_t columns = 80;

  bool operator==(const TerminalSize&) const = default;
};

/// The usual size if the stream is no terminal, or does not say.
TerminalSize terminal_size(Standard which) noexcept;

/// Puts the terminal back as a living `TerminalGuard` found it, for a process that is about to end
/// without unwinding.
void restore_terminal() noexcept;

#ifndef _WIN32
/// For a line editor, which changes the modes of the terminal on stdin and stderr. While this
/// lives, a signal that ends or stops the process first puts them back, and SIGINT does nothing
/// outside `catch_interrupts`. Only one may live at a time.
class TerminalGuard {
 public:
  /// `enter` is written to the terminal now and after each stop, and `leave` whenever the terminal
  /// is put back. Both must outlive this.
  TerminalGuard(std::string_view enter, std::string_view leave) noexcept;
  TerminalGuard(const TerminalGuard&) = delete;
  TerminalGuard& operator=(const TerminalGuard&) = delete;
  ~TerminalGuard();
};

/// Does what Ctrl-Z does in a terminal that sends signals, and returns when the job goes on.
void suspend_job() noexcept;
#endif

}  // namespace drywood::os
