// The system's calls that only a whole program may make, or that only the command needs. The core
// archive has none of them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <ctime>
#include <string>
#include <system_error>

#include "os/file.hpp"

namespace drywood::os {

#ifdef _WIN32
constexpr const char* home_variable = "USERPROFILE";
#else
constexpr const char* home_variable = "HOME";
#endif

/// A path that opens the running program. Empty if the system does not say.
Path own_program();
std::string host_name();
/// A folder for large temporary files, which is on a disk rather than in memory.
Path temporary_folder();

/// Raises the limit of open files and sockets to `count`, as far as it can. False if that is less.
bool allow_open_files(std::size_t count) noexcept;

/// What tells a file or folder from any other, and from itself before a change.
struct FileIdentity {
  std::uint64_t device = 0;
  std::uint64_t number = 0;  ///< Within the device.
  std::uint64_t size = 0;
  std::uint64_t written_ns = 0;  ///< Since 1970. A copy may keep it, but not `changed`.
  std::time_t changed = 0;
  std::time_t accessed = 0;
};

/// Follows symbolic links.
std::error_code identify(const Path& path, FileIdentity& found) noexcept;
/// Fails unless it is an empty folder.
std::error_code remove_folder(const Path& folder) noexcept;

enum class Interrupts {
  ctrl_c,
  all,  ///< Also SIGTERM and SIGHUP or, on Windows, Ctrl-Break and the closing of the console.
};

/// Until `release_interrupts`, those that the process does not ignore are only noted.
void catch_interrupts(Interrupts which) noexcept;
void release_interrupts() noexcept;
/// The signal that has been noted since `catch_interrupts`, or 0. Safe on any thread.
int caught_interrupt() noexcept;
/// Ends the process as that signal would have, which tells a calling shell to stop its script too.
[[noreturn]] void exit_by_interrupt(int signal) noexcept;

/// From now on, a thread whose access to memory faults calls `delay`, as a signal's handler, before
/// the fault takes its course. The argument says whether a mapped file could not be read.
void delay_memory_faults(void (*delay)(bool unreadable_file)) noexcept;

}  // namespace drywood::os
