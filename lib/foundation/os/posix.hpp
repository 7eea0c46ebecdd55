// What the files for POSIX systems share.
#pragma once

#include <sys/stat.h>

#include <cerrno>
#include <cstdint>
#include <system_error>

namespace drywood::os {

inline std::error_code error_if(bool failed) noexcept {
  return failed ? std::error_code(errno, std::generic_category()) : std::error_code();
}

inline int descriptor(std::intptr_t handle) noexcept { return static_cast<int>(handle); }

inline std::uint64_t nanoseconds_written(const struct stat& status) noexcept {
#ifdef __APPLE__
  const timespec written = status.st_mtimespec;
#else
  const timespec written = status.st_mtim;
#endif
  return static_cast<std::uint64_t>(written.tv_sec) * 1'000'000'000 +
         static_cast<std::uint64_t>(written.tv_nsec);
}

}  // namespace drywood::os
