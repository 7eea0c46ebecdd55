// For Linux, macOS and other POSIX systems.
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#ifdef __APPLE__
#include <mach-o/dyld.h>
#endif

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>

#include "os/posix.hpp"
#include "os/program.hpp"

namespace drywood::os {
namespace {

constexpr std::array interrupt_signals{SIGINT, SIGTERM, SIGHUP};
std::array<struct sigaction, interrupt_signals.size()> usual_interrupt_actions;
std::atomic<int> noted_signal{0};

void note_signal(int number) { noted_signal = number; }

void (*fault_delay)(bool) = nullptr;
struct sigaction usual_sigbus;
struct sigaction usual_sigsegv;

void on_memory_fault(int number, siginfo_t* info, void* /*context*/) {
  fault_delay(number == SIGBUS && info->si_code == BUS_ADRERR);
  sigaction(number, number == SIGBUS ? &usual_sigbus : &usual_sigsegv, nullptr);
  // A true fault comes again when this returns, but a signal that was sent does not.
  if (info->si_code <= 0 || info->si_code == SI_USER) raise(number);
}

}  // namespace

Path own_program() {
#ifdef __APPLE__
  std::array<char, 4096> path{};
  auto size = static_cast<std::uint32_t>(path.size());
  if (_NSGetExecutablePath(path.data(), &size) != 0) return {};
#else
  constexpr std::string_view path = "/proc/self/exe";
#endif
  return access(path.data(), R_OK) == 0 ? Path(path.data()) : Path();
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

Path temporary_folder() { return "/var/tmp"; }

bool allow_open_files(std::size_t count) noexcept {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= count) return true;
  limit.rlim_cur = std::min<rlim_t>(count, limit.rlim_max);
  return setrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur == count;
}

std::error_code identify(const Path& path, FileIdentity& found) noexcept {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return error_if(true);
  found = {.device = static_cast<std::uint64_t>(status.st_dev),
           .number = status.st_ino,
           .size = static_cast<std::uint64_t>(status.st_size),
           .written_ns = nanoseconds_written(status),
           .changed = status.st_ctime,
           .accessed = status.st_atime};
  return {};
}

std::error_code remove_folder(const Path& folder) noexcept {
  return error_if(rmdir(folder.c_str()) != 0);
}

void catch_interrupts(Interrupts which) noexcept {
  struct sigaction action {};
  action.sa_handler = note_signal;
  action.sa_flags = SA_RESTART;
  for (std::size_t i = 0; i < interrupt_signals.size(); ++i) {
    const int number = interrupt_signals[i];
    sigaction(number, nullptr, &usual_interrupt_actions[i]);
    if (usual_interrupt_actions[i].sa_handler == SIG_IGN) continue;  // As `nohup` asked.
    if (number == SIGINT || which == Interrupts::all) sigaction(number, &action, nullptr);
  }
}

void release_interrupts() noexcept {
  for (std::size_t i = 0; i < interrupt_signals.size(); ++i) {
    sigaction(interrupt_signals[i], &usual_interrupt_actions[i], nullptr);
  }
  noted_signal = 0;
}

int caught_interrupt() noexcept { return noted_signal; }

void exit_by_interrupt(int signal) noexcept {
  std::raise(signal);
  std::_Exit(1);
}

void delay_memory_faults(void (*delay)(bool)) noexcept {
  fault_delay = delay;
  struct sigaction action {};
  action.sa_sigaction = on_memory_fault;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGBUS, &action, &usual_sigbus);
  sigaction(SIGSEGV, &action, &usual_sigsegv);
}

}  // namespace drywood::os
