// For Windows, with MinGW's or Microsoft's library.
#include "os/terminal.hpp"
#include "os/windows.hpp"

namespace drywood::os {

TerminalSize terminal_size(Standard which) noexcept {
  const HANDLE console =
      GetStdHandle(which == Standard::output ? STD_OUTPUT_HANDLE : STD_ERROR_HANDLE);
  CONSOLE_SCREEN_BUFFER_INFO screen{};
  if (!GetConsoleScreenBufferInfo(console, &screen)) return {};
  const SMALL_RECT& window = screen.srWindow;
  return {.rows = static_cast<std::size_t>(window.Bottom - window.Top + 1),
          .columns = static_cast<std::size_t>(window.Right - window.Left + 1)};
}

// The console edits lines itself, so its modes are never changed.
void restore_terminal() noexcept {}

}  // namespace drywood::os
