#include "console.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>

#include "failure.hpp"
#include "files.hpp"
#include "mapped_files.hpp"
#include "messages.hpp"

namespace drywood::cli {
namespace {

constexpr std::string_view erase_line = "\r\x1b[K";

bool stderr_is_terminal() { return isatty(STDERR_FILENO) != 0 && environment("TERM") != "dumb"; }

}  // namespace

void prepare_streams() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // Otherwise the next file opened would take the closed stream's number, and get its output.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", O_RDONLY) < 0) break;
  }
}

void print(std::string_view text) {
  exit_if_mapped_file_changed();
  if (!write_all(STDOUT_FILENO, text)) fail("cannot write to stdout: {}", std::strerror(errno));
}

void note(std::string_view line) {
  std::string text;
  for (const char c : in_command_terms(line)) {
    const auto byte = static_cast<unsigned char>(c);
    text += byte < 0x20 || byte == 0x7F ? fmt::format("\\x{:02x}", byte) : std::string(1, c);
  }
  write_all(STDERR_FILENO, text + '\n');
}

void show_on_terminal(std::string_view text) {
  if (stderr_is_terminal()) write_all(STDERR_FILENO, text);
}

std::string size_text(std::uint64_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (size >= 1e9) return fmt::format("{:.2f} GB", size / 1e9);
  if (size >= 1e6) return fmt::format("{:.1f} MB", size / 1e6);
  if (size >= 1e3) return fmt::format("{:.1f} kB", size / 1e3);
  return fmt::format("{} bytes", bytes);
}

ProgressBar::~ProgressBar() {
  if (started_) show_on_terminal(erase_line);
}

void ProgressBar::update(std::uint64_t done, std::uint64_t total) {
  const auto now = std::chrono::steady_clock::now();
  if (started_ && now - drawn_ < std::chrono::milliseconds(100)) return;
  if (!std::exchange(started_, true)) note(title_);
  drawn_ = now;
  constexpr std::size_t width = 30;
  const double share = done >= total ? 1 : static_cast<double>(done) / static_cast<double>(total);
  const std::string filled(static_cast<std::size_t>(share * width), '#');
  std::string status = fmt::format("{:3.0f}%", share * 100);
  const double seconds = std::chrono::duration<double>(now - begun_).count();
  if (seconds > 5 && share > 0.01) {
    const double left = seconds * (1 - share) / share;
    status += left < 100 ? fmt::format(", about {:.0f} s left", left)
                         : fmt::format(", about {:.0f} min left", left / 60);
  }
  show_on_terminal(fmt::format("{}[{:<{}}] {}", erase_line, filled, width, status));
  if (now - noted_ > std::chrono::minutes(1) && !stderr_is_terminal()) {
    noted_ = now;
    note(status);
  }
}

}  // namespace drywood::cli
