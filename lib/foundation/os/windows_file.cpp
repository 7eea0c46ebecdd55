// For Windows, with MinGW's or Microsoft's library.
#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <memory>

#include "os/file.hpp"
#include "os/windows.hpp"

// These need windows.h first.
#include <aclapi.h>
#include <winioctl.h>

namespace drywood::os {
namespace {

constexpr std::size_t most_at_once = std::size_t{1} << 30;
/// A lock keeps others from reading what it covers, so it lies far past the end of any file.
constexpr std::uint64_t lock_offset = std::uint64_t{1} << 62;

OVERLAPPED at(std::uint64_t offset) noexcept {
  OVERLAPPED position{};
  position.Offset = static_cast<DWORD>(offset);
  position.OffsetHigh = static_cast<DWORD>(offset >> 32);
  return position;
}

DWORD piece(std::size_t left) noexcept { return static_cast<DWORD>(std::min(left, most_at_once)); }

template <class Information>
FileStatus summary_of(const Information& found) noexcept {
  const FILETIME written = found.ftLastWriteTime;
  return {(found.dwFileAttributes & (FILE_ATTRIBUTE_DIRECTORY | FILE_ATTRIBUTE_DEVICE)) == 0,
          std::uint64_t{found.nFileSizeHigh} << 32 | found.nFileSizeLow,
          std::uint64_t{written.dwHighDateTime} << 32 | written.dwLowDateTime};
}

/// An ACL that admits the process's user alone, and inherits nothing from the folder.
class OwnerOnly {
 public:
  explicit OwnerOnly(DWORD inheritance) noexcept {
    HANDLE token = nullptr;
    if (!OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &token)) return;
    alignas(TOKEN_USER) std::array<BYTE, sizeof(TOKEN_USER) + SECURITY_MAX_SID_SIZE> user{};
    DWORD size = sizeof user;
    auto* const list = reinterpret_cast<ACL*>(list_.data());
    ready_ = GetTokenInformation(token, TokenUser, user.data(), size, &size) &&
             InitializeAcl(list, sizeof list_, ACL_REVISION) &&
             AddAccessAllowedAceEx(list, ACL_REVISION, inheritance, FILE_ALL_ACCESS,
                                   reinterpret_cast<TOKEN_USER*>(user.data())->User.Sid) &&
             InitializeSecurityDescriptor(&descriptor_, SECURITY_DESCRIPTOR_REVISION) &&
             SetSecurityDescriptorDacl(&descriptor_, TRUE, list, FALSE) &&
             SetSecurityDescriptorControl(&descriptor_, SE_DACL_PROTECTED, SE_DACL_PROTECTED);
    CloseHandle(token);
  }
  OwnerOnly(const OwnerOnly&) = delete;
  OwnerOnly& operator=(const OwnerOnly&) = delete;

  /// Null if the system refused.
  SECURITY_ATTRIBUTES* attributes() noexcept { return ready_ ? &attributes_ : nullptr; }

 private:
  alignas(DWORD) std::array<BYTE, 128> list_{};
  SECURITY_DESCRIPTOR descriptor_{};
  SECURITY_ATTRIBUTES attributes_{sizeof(SECURITY_ATTRIBUTES), &descriptor_, FALSE};
  bool ready_ = false;
};

/// What FSCTL_GET_REPARSE_POINT gives for a symbolic link. Only the driver kit declares it.
struct LinkData {
  DWORD tag;
  WORD data_bytes;
  WORD reserved;
  WORD substitute_offset;
  WORD substitute_bytes;
  WORD print_offset;
  WORD print_bytes;
  DWORD flags;
  std::array<wchar_t, MAXIMUM_REPARSE_DATA_BUFFER_SIZE / 2> names;
};

/// What the folder lists under this name. That includes a file that has been removed but is still
/// open, which on FAT and on network drives keeps its name and refuses all access.
bool find_entry(const Path& path, WIN32_FIND_DATAW& found) noexcept {
  const HANDLE listing = FindFirstFileW(path.c_str(), &found);
  return listing != INVALID_HANDLE_VALUE && FindClose(listing);
}

/// Unlike `MoveFileExW`, this replaces a file that is open. Only NTFS and ReFS can.
bool replace_open_file(const Path& from, const Path& to) noexcept {
  // FileRenameInfoEx, which MinGW's headers hide.
  constexpr auto kind = static_cast<FILE_INFO_BY_HANDLE_CLASS>(22);
  const auto name_bytes = static_cast<DWORD>(to.native().size() * sizeof(wchar_t));
  const DWORD size = DWORD{sizeof(FILE_RENAME_INFO)} + name_bytes;
  auto* const request = static_cast<FILE_RENAME_INFO*>(LocalAlloc(LPTR, size));
  if (request == nullptr) return false;
  request->Flags = FILE_RENAME_FLAG_REPLACE_IF_EXISTS | FILE_RENAME_FLAG_POSIX_SEMANTICS;
  request->FileNameLength = name_bytes;
  std::memcpy(request->FileName, to.c_str(), name_bytes);
  const HANDLE file = CreateFileW(from.c_str(), DELETE, share_all, nullptr, OPEN_EXISTING,
                                  FILE_FLAG_OPEN_REPARSE_POINT, nullptr);
  const bool opened = file != INVALID_HANDLE_VALUE;
  const bool renamed = opened && SetFileInformationByHandle(file, kind, request, size);
  if (opened) CloseHandle(file);
  LocalFree(request);
  return renamed;
}

}  // namespace

std::error_code File::open(const Path& path, Mode mode, Readers readers) noexcept {
  close();
  HANDLE handle = INVALID_HANDLE_VALUE;
  if (mode == Mode::read) {
    // With backup semantics a folder opens too, and `status` can say what it is.
    handle = CreateFileW(path.c_str(), GENERIC_READ, share_all, nullptr, OPEN_EXISTING,
                         FILE_FLAG_BACKUP_SEMANTICS, nullptr);
  } else {
    OwnerOnly owner(0);
    SECURITY_ATTRIBUTES* const security = readers == Readers::owner ? owner.attributes() : nullptr;
    if (readers == Readers::owner && !security)
      return make_error_code(std::errc::permission_denied);
    const auto open_with = [&](DWORD rights, DWORD creation) {
      return CreateFileW(path.c_str(), GENERIC_READ | GENERIC_WRITE | rights, share_all, security,
                         creation, FILE_FLAG_OPEN_REPARSE_POINT, nullptr);
    };
    // Only a file's creator is sure to be allowed to change its ACL.
    if (mode != Mode::update) handle = open_with(WRITE_DAC, CREATE_NEW);
    if (mode != Mode::update && handle == INVALID_HANDLE_VALUE &&
        GetLastError() == ERROR_ACCESS_DENIED) {
      if (WIN32_FIND_DATAW taken; find_entry(path, taken)) {
        SetLastError(ERROR_FILE_EXISTS);
      } else {
        handle = open_with(0, CREATE_NEW);  // A network share may let nobody change an ACL.
      }
    }
    if (mode == Mode::update || (mode == Mode::create_or_keep && handle == INVALID_HANDLE_VALUE &&
                                 GetLastError() == ERROR_FILE_EXISTS)) {
      handle = open_with(0, OPEN_EXISTING);
    }
  }
  handle_ = reinterpret_cast<std::intptr_t>(handle);
  return error_if(handle == INVALID_HANDLE_VALUE);
}

std::error_code File::close() noexcept {
  return error_if(handle_ != closed && !CloseHandle(native(std::exchange(handle_, closed))));
}

std::error_code File::status(FileStatus& found) const noexcept {
  found = {};
  if (GetFileType(native(handle_)) != FILE_TYPE_DISK) return {};
  BY_HANDLE_FILE_INFORMATION information;
  if (!GetFileInformationByHandle(native(handle_), &information)) return error_if(true);
  found = summary_of(information);
  return {};
}

std::error_code File::check_name(const Path& path) const noexcept {
  File other;
  if (const std::error_code error = other.open(path, Mode::read)) return error;
  SetLastError(ERROR_FILE_NOT_FOUND);  // It stays if both can be examined, and differ.
  return error_if(!same_file(native(handle_), native(other.handle_)));
}

// A file that is missing, or on a file system without ACLs, has no permissions to lose.
std::error_code File::copy_permissions(const Path& path) const {
  DWORD size = 0;
  GetFileSecurityW(path.c_str(), DACL_SECURITY_INFORMATION, nullptr, 0, &size);
  if (size == 0) return {};
  std::vector<BYTE> descriptor(size);
  if (!GetFileSecurityW(path.c_str(), DACL_SECURITY_INFORMATION, descriptor.data(), size, &size)) {
    return error_if(true);
  }
  // Where this is refused, the file keeps the ACL that it was created with.
  SetKernelObjectSecurity(native(handle_), DACL_SECURITY_INFORMATION, descriptor.data());
  return {};
}

// The folder's ACL must be inherited, not copied: on a file, its right to add entries would be the
// right to write, and its right to list them the right to read.
void File::share_as(const Path& /*folder*/) const noexcept {
  ACL* list = nullptr;
  PSECURITY_DESCRIPTOR descriptor = nullptr;
  if (GetSecurityInfo(native(handle_), SE_FILE_OBJECT, DACL_SECURITY_INFORMATION, nullptr, nullptr,
                      &list, nullptr, &descriptor) != ERROR_SUCCESS) {
    return;
  }
  SetSecurityInfo(native(handle_), SE_FILE_OBJECT,
                  DACL_SECURITY_INFORMATION | UNPROTECTED_DACL_SECURITY_INFORMATION, nullptr,
                  nullptr, list, nullptr);
  LocalFree(descriptor);
}

std::error_code File::read(std::uint64_t offset, std::span<std::byte>& out) const noexcept {
  for (std::size_t done = 0; done < out.size();) {
    OVERLAPPED position = at(offset + done);
    DWORD count = 0;
    if (!ReadFile(native(handle_), out.data() + done, piece(out.size() - done), &count,
                  &position) &&
        GetLastError() != ERROR_HANDLE_EOF) {
      return error_if(true);
    }
    if (count == 0) out = out.first(done);
    done += count;
  }
  return {};
}

std::error_code File::write(std::uint64_t offset, std::span<const std::byte> bytes) const noexcept {
  for (std::size_t done = 0; done < bytes.size();) {
    OVERLAPPED position = at(offset + done);
    DWORD count = 0;
    if (!WriteFile(native(handle_), bytes.data() + done, piece(bytes.size() - done), &count,
                   &position)) {
      return error_if(true);
    }
    if (count == 0) return make_error_code(std::errc::no_space_on_device);
    done += count;
  }
  return {};
}

std::error_code File::claim(std::uint64_t size) const noexcept {
  FILE_END_OF_FILE_INFO end{};
  end.EndOfFile.QuadPart = static_cast<LONGLONG>(size);
  const std::error_code error =
      error_if(!SetFileInformationByHandle(native(handle_), FileEndOfFileInfo, &end, sizeof end));
  return means_no_room(error) ? error : std::error_code();
}

std::error_code File::sync() const noexcept { return error_if(!FlushFileBuffers(native(handle_))); }

std::error_code File::try_lock() const noexcept {
  OVERLAPPED position = at(lock_offset);
  return error_if(!LockFileEx(native(handle_), LOCKFILE_EXCLUSIVE_LOCK | LOCKFILE_FAIL_IMMEDIATELY,
                              0, 1, 0, &position));
}

void File::unlock() const noexcept {
  OVERLAPPED position = at(lock_offset);
  UnlockFileEx(native(handle_), 0, 1, 0, &position);
}

void File::drop_cached(std::uint64_t /*offset*/, std::uint64_t /*size*/) const noexcept {}

std::error_code File::map(std::size_t size, const std::byte*& start) const noexcept {
  const HANDLE section = CreateFileMappingW(native(handle_), nullptr, PAGE_READONLY, 0, 0, nullptr);
  if (section == nullptr) return error_if(true);
  start = static_cast<const std::byte*>(MapViewOfFile(section, FILE_MAP_READ, 0, 0, size));
  const std::error_code error = error_if(start == nullptr);
  CloseHandle(section);
  return error;
}

void unmap_file(const std::byte* start, std::size_t /*size*/) noexcept { UnmapViewOfFile(start); }

// Unlocking pages that are not locked takes them out of the working set.
void release_mapped(std::span<const std::byte> part) noexcept {
  VirtualUnlock(const_cast<std::byte*>(part.data()), part.size());
}

std::error_code entry_status(const Path& path, FileStatus& found) noexcept {
  WIN32_FILE_ATTRIBUTE_DATA data;
  if (!GetFileAttributesExW(path.c_str(), GetFileExInfoStandard, &data)) return error_if(true);
  found = summary_of(data);
  // Not every reparse point is a link: a file that OneDrive keeps, or a deduplicated one, is too.
  if (WIN32_FIND_DATAW entry; (data.dwFileAttributes & FILE_ATTRIBUTE_REPARSE_POINT) != 0 &&
                              find_entry(path, entry) &&
                              IsReparseTagNameSurrogate(entry.dwReserved0)) {
    found.regular = false;
  }
  return {};
}

// MinGW's std::filesystem knows no links.
Path link_target(const Path& path) {
  const auto data = std::make_unique<LinkData>();
  const HANDLE link =
      CreateFileW(path.c_str(), 0, share_all, nullptr, OPEN_EXISTING,
                  FILE_FLAG_OPEN_REPARSE_POINT | FILE_FLAG_BACKUP_SEMANTICS, nullptr);
  if (link == INVALID_HANDLE_VALUE) return {};
  DWORD size = 0;
  const bool found = DeviceIoControl(link, FSCTL_GET_REPARSE_POINT, nullptr, 0, data.get(),
                                     sizeof *data, &size, nullptr);
  CloseHandle(link);
  if (!found || data->tag != IO_REPARSE_TAG_SYMLINK) return {};
  return std::wstring_view(data->names.data(), data->names.size())
      .substr(data->print_offset / 2, data->print_bytes / 2);
}

std::error_code make_private_folder(const Path& folder) noexcept {
  OwnerOnly owner(OBJECT_INHERIT_ACE | CONTAINER_INHERIT_ACE);
  if (owner.attributes() == nullptr) return make_error_code(std::errc::permission_denied);
  return error_if(!CreateDirectoryW(folder.c_str(), owner.attributes()));
}

void touch(const Path& path) noexcept {
  const HANDLE file = CreateFileW(path.c_str(), FILE_WRITE_ATTRIBUTES, share_all, nullptr,
                                  OPEN_EXISTING, FILE_FLAG_OPEN_REPARSE_POINT, nullptr);
  if (file == INVALID_HANDLE_VALUE) return;
  FILETIME now;
  GetSystemTimeAsFileTime(&now);
  SetFileTime(file, nullptr, nullptr, &now);
  CloseHandle(file);
}

std::error_code remove_file(const Path& path) noexcept {
  return error_if(!DeleteFileW(path.c_str()));
}

// Virus scanners and indexers hold a new file for a moment, so this tries for half a second.
std::error_code rename_file(const Path& from, const Path& to) noexcept {
  for (DWORD pause_ms = 1;; pause_ms *= 2) {
    if (MoveFileExW(from.c_str(), to.c_str(), MOVEFILE_REPLACE_EXISTING)) return {};
    const DWORD cause = GetLastError();
    const std::error_code error = error_if(true);
    if (cause != ERROR_ACCESS_DENIED && cause != ERROR_SHARING_VIOLATION) return error;
    if (replace_open_file(from, to)) return {};
    if (pause_ms > 256) return error;
    Sleep(pause_ms);
  }
}

void sync_folder(const Path& /*folder*/) noexcept {}

std::error_code list_folder(const Path& folder, std::vector<Path>& entries,
                            std::string_view start) {
  WIN32_FIND_DATAW found;
  const HANDLE first = FindFirstFileW((folder / L"*").c_str(), &found);
  if (first == INVALID_HANDLE_VALUE) return error_if(true);
  const auto close = [](HANDLE open) { FindClose(open); };
  const std::unique_ptr<void, decltype(close)> listing(first, close);
  do {
    const std::wstring_view name = found.cFileName;
    const bool wanted = std::ranges::equal(name.substr(0, start.size()), start);
    if (wanted && name != L"." && name != L"..") entries.push_back(folder / name);
  } while (FindNextFileW(first, &found));
  return error_if(GetLastError() != ERROR_NO_MORE_FILES);
}

std::uint64_t max_file_size() noexcept { return std::numeric_limits<std::uint64_t>::max(); }

bool means_no_room(std::error_code error) noexcept {
  return error == std::errc::no_space_on_device || error == std::errc::file_too_large;
}

}  // namespace drywood::os
