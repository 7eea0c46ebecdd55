// For Linux, macOS and other POSIX systems.
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>

#include "os/terminal.hpp"

namespace drywood::os {
namespace {

constexpr std::array guarded_signals{SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP};
std::array<struct sigaction, guarded_signals.size()> unguarded_actions;

std::atomic<bool> guarding{false};
termios original_modes;
std::string_view enter_text;
std::string_view leave_text;

/// Lets the signal take its usual course, with the terminal as it was. `target` is as for `kill`.
/// This returns only after a stop.
void pass_signal(pid_t target, int number) noexcept {
  termios modes{};
  tcgetattr(STDIN_FILENO, &modes);
  restore_terminal();
  struct sigaction usual {};
  struct sigaction own {};
  usual.sa_handler = SIG_DFL;
  sigaction(number, &usual, &own);
  target == getpid() ? raise(number) : kill(target, number);
  sigaction(number, &own, nullptr);
  tcsetattr(STDIN_FILENO, TCSANOW, &modes);
  Stream(Standard::error).write(enter_text);
}

void on_guarded_signal(int number) {
  const int error = errno;
  if (number != SIGINT) pass_signal(getpid(), number);
  errno = error;
}

}  // namespace

TerminalSize terminal_size(Standard which) noexcept {
  winsize size{};
  if (ioctl(static_cast<int>(which), TIOCGWINSZ, &size) != 0 || size.ws_col == 0) return {};
  return {.rows = size.ws_row, .columns = size.ws_col};
}

void restore_terminal() noexcept {
  // A job in the background has given the terminal back already, and would be stopped here.
  const pid_t owner = tcgetpgrp(STDIN_FILENO);
  if (!guarding || (owner > 0 && owner != getpgrp())) return;
  Stream(Standard::error).write(leave_text);
  tcsetattr(STDIN_FILENO, TCSANOW, &original_modes);
}

TerminalGuard::TerminalGuard(std::string_view enter, std::string_view leave) noexcept {
  enter_text = enter;
  leave_text = leave;
  guarding = tcgetattr(STDIN_FILENO, &original_modes) == 0;
  struct sigaction action {};
  action.sa_handler = on_guarded_signal;
  action.sa_flags = SA_RESTART | SA_NODEFER;
  for (std::size_t i = 0; i < guarded_signals.size(); ++i) {
    sigaction(guarded_signals[i], nullptr, &unguarded_actions[i]);
    if (unguarded_actions[i].sa_handler != SIG_IGN) sigaction(guarded_signals[i], &action, nullptr);
  }
  Stream(Standard::error).write(enter);
}

TerminalGuard::~TerminalGuard() {
  restore_terminal();
  guarding = false;
  for (std::size_t i = 0; i < guarded_signals.size(); ++i) {
    sigaction(guarded_signals[i], &unguarded_actions[i], nullptr);
  }
}

void suspend_job() noexcept {
  // Where it is ignored, there is no shell that could resume the job.
  struct sigaction current {};
  sigaction(SIGTSTP, nullptr, &current);
  if (current.sa_handler != SIG_IGN) pass_signal(0, SIGTSTP);
}

}  // namespace drywood::os
