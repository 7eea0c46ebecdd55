// windows.h, with as few macros as it allows, and what the files that use it share.
#pragma once

#ifndef NOMINMAX
#define NOMINMAX
#endif
#ifndef WIN32_LEAN_AND_MEAN
#define WIN32_LEAN_AND_MEAN
#endif

#include <windows.h>

#include <cstdint>
#include <system_error>

namespace drywood::os {

constexpr DWORD share_all = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

/// Maps the last error to a portable code where one exists, since Windows' messages may not be
/// UTF-8.
inline std::error_code error_if(bool failed) noexcept {
  if (!failed) return {};
  const std::error_code error(static_cast<int>(GetLastError()), std::system_category());
  if (error.value() == ERROR_LOCK_VIOLATION) {
    return make_error_code(std::errc::operation_would_block);
  }
  const std::error_condition portable = error.default_error_condition();
  return {portable.value(), portable.category()};
}

inline HANDLE native(std::intptr_t handle) noexcept { return reinterpret_cast<HANDLE>(handle); }

inline bool same_file(HANDLE one, HANDLE other) noexcept {
  BY_HANDLE_FILE_INFORMATION a;
  BY_HANDLE_FILE_INFORMATION b;
  return GetFileInformationByHandle(one, &a) && GetFileInformationByHandle(other, &b) &&
         a.dwVolumeSerialNumber == b.dwVolumeSerialNumber && a.nFileIndexHigh == b.nFileIndexHigh &&
         a.nFileIndexLow == b.nFileIndexLow;
}

}  // namespace drywood::os
