// For Linux, macOS and other POSIX systems.
#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/xattr.h>
#endif

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <limits>
#include <memory>

#include "os/file.hpp"
#include "os/posix.hpp"
#include "os/process.hpp"

namespace drywood::os {
namespace {

/// macOS refuses to move 2 GiB or more at once.
constexpr std::size_t most_at_once = std::size_t{1} << 30;

FileStatus summary_of(const struct stat& status) noexcept {
  return {.regular = S_ISREG(status.st_mode),
          .size = static_cast<std::uint64_t>(status.st_size),
          .written = nanoseconds_written(status)};
}

// If a file has an ACL, the group bits of its mode are only the ACL's mask. Copying the mode
// without the ACL would give the whole group what the ACL gave to a few users.
bool copy_acl([[maybe_unused]] const Path& from, [[maybe_unused]] int to) {
#ifdef __linux__
  constexpr const char* name = "system.posix_acl_access";
  if (const ssize_t size = lgetxattr(from.c_str(), name, nullptr, 0); size > 0) {
    std::vector<char> list(static_cast<std::size_t>(size));
    return lgetxattr(from.c_str(), name, list.data(), list.size()) == size &&
           fsetxattr(to, name, list.data(), list.size(), 0) == 0;
  }
  fremovexattr(to, name);  // The new file may have inherited one from its folder.
#endif
  return true;
}

}  // namespace

std::error_code File::open(const Path& path, Mode mode, Readers readers) noexcept {
  close();
  int flags = O_CLOEXEC | O_NONBLOCK | (mode == Mode::read ? O_RDONLY : O_RDWR | O_NOFOLLOW);
  if (mode == Mode::create_new) flags |= O_CREAT | O_EXCL;
  if (mode == Mode::create_or_keep) flags |= O_CREAT;
  handle_ = ::open(path.c_str(), flags, readers == Readers::owner ? 0600 : 0666);
  return error_if(handle_ == closed);
}

std::error_code File::close() noexcept {
  return error_if(handle_ != closed && ::close(descriptor(std::exchange(handle_, closed))) != 0);
}

std::error_code File::status(FileStatus& found) const noexcept {
  struct stat status {};
  if (fstat(descriptor(handle_), &status) != 0) return error_if(true);
  found = summary_of(status);
  return {};
}

std::error_code File::check_name(const Path& path) const noexcept {
  struct stat held {};
  struct stat named {};
  if (fstat(descriptor(handle_), &held) != 0 || lstat(path.c_str(), &named) != 0) {
    return error_if(true);
  }
  if (held.st_dev == named.st_dev && held.st_ino == named.st_ino) return {};
  return make_error_code(std::errc::no_such_file_or_directory);
}

std::error_code File::copy_permissions(const Path& path) const {
  struct stat old {};
  if (lstat(path.c_str(), &old) != 0) return error_if(errno != ENOENT);
  if (!S_ISREG(old.st_mode)) return {};
  const int file = descriptor(handle_);
  const bool same_group = fchown(file, old.st_uid, old.st_gid) == 0 ||
                          fchown(file, static_cast<uid_t>(-1), old.st_gid) == 0;
  mode_t mode = old.st_mode & 0777;
  // If the group or the ACL could not be kept, the group gets only what everybody had.
  if (!same_group || !copy_acl(path, file)) mode = (mode & 0707) | (mode & 07) << 3;
  // File systems without modes, such as FAT, refuse this, and have no permissions to lose.
  fchmod(file, mode);
  return {};
}

void File::share_as(const Path& folder) const noexcept {
  constexpr mode_t shared = S_ISGID | S_IWGRP;
  struct stat status {};
  if (stat(folder.c_str(), &status) != 0 || (status.st_mode & shared) != shared) return;
  fchmod(descriptor(handle_), 0660);
}

std::error_code File::read(std::uint64_t offset, std::span<std::byte>& out) const noexcept {
  for (std::size_t done = 0; done < out.size();) {
    const ssize_t count =
        pread(descriptor(handle_), out.data() + done, std::min(out.size() - done, most_at_once),
              static_cast<off_t>(offset + done));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return error_if(true);
    if (count == 0) out = out.first(done);
    done += static_cast<std::size_t>(count);
  }
  return {};
}

std::error_code File::write(std::uint64_t offset, std::span<const std::byte> bytes) const noexcept {
  if (offset + bytes.size() > max_file_size()) return make_error_code(std::errc::file_too_large);
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t count =
        pwrite(descriptor(handle_), bytes.data() + done,
               std::min(bytes.size() - done, most_at_once), static_cast<off_t>(offset + done));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return error_if(true);
    if (count == 0) return make_error_code(std::errc::no_space_on_device);
    done += static_cast<std::size_t>(count);
  }
  return {};
}

std::error_code File::claim([[maybe_unused]] std::uint64_t size) const noexcept {
  std::error_code error;
#if defined(__linux__)
  error = error_if(fallocate(descriptor(handle_), 0, 0, static_cast<off_t>(size)) != 0);
#elif defined(__APPLE__)
  fstore_t request{F_ALLOCATEALL, F_PEOFPOSMODE, 0, static_cast<off_t>(size), 0};
  error = error_if(fcntl(descriptor(handle_), F_PREALLOCATE, &request) == -1);
#endif
  return means_no_room(error) ? error : std::error_code();
}

std::error_code File::sync() const noexcept {
#ifdef __APPLE__
  // There, `fsync` leaves the data in the drive's cache. Not every file system knows this call.
  if (fcntl(descriptor(handle_), F_FULLFSYNC) != -1) return {};
#endif
  return error_if(fsync(descriptor(handle_)) != 0);
}

std::error_code File::try_lock() const noexcept {
  const std::error_code error = error_if(flock(descriptor(handle_), LOCK_EX | LOCK_NB) != 0);
  return error == std::errc::interrupted ? make_error_code(std::errc::operation_would_block)
                                         : error;
}

void File::unlock() const noexcept { flock(descriptor(handle_), LOCK_UN); }

void File::drop_cached([[maybe_unused]] std::uint64_t offset,
                       [[maybe_unused]] std::uint64_t size) const noexcept {
#ifdef POSIX_FADV_DONTNEED
  posix_fadvise(descriptor(handle_), static_cast<off_t>(offset), static_cast<off_t>(size),
                POSIX_FADV_DONTNEED);
#endif
}

std::error_code File::map(std::size_t size, const std::byte*& start) const noexcept {
  void* view = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor(handle_), 0);
  start = static_cast<const std::byte*>(view);
  return error_if(view == MAP_FAILED);
}

void unmap_file(const std::byte* start, std::size_t size) noexcept {
  munmap(const_cast<std::byte*>(start), size);
}

void release_mapped(std::span<const std::byte> part) noexcept {
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(part.data()) % page_size();
  madvise(const_cast<std::byte*>(part.data()) - lead, part.size() + lead, MADV_DONTNEED);
}

std::error_code entry_status(const Path& path, FileStatus& found) noexcept {
  struct stat status {};
  if (lstat(path.c_str(), &status) != 0) return error_if(true);
  found = summary_of(status);
  return {};
}

Path link_target(const Path& path) {
  std::error_code no_link;
  return std::filesystem::read_symlink(path, no_link);
}

std::error_code make_private_folder(const Path& folder) noexcept {
  return error_if(mkdir(folder.c_str(), 0700) != 0);
}

void touch(const Path& path) noexcept {
  utimensat(AT_FDCWD, path.c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
}

std::error_code remove_file(const Path& path) noexcept {
  return error_if(unlink(path.c_str()) != 0);
}

std::error_code rename_file(const Path& from, const Path& to) noexcept {
  return error_if(std::rename(from.c_str(), to.c_str()) != 0);
}

void sync_folder(const Path& folder) noexcept {
  if (File file; !file.open(folder, File::Mode::read)) file.sync();
}

std::error_code list_folder(const Path& folder, std::vector<Path>& entries,
                            std::string_view start) {
  const auto close = [](DIR* open) { closedir(open); };
  const std::unique_ptr<DIR, decltype(close)> listing(opendir(folder.c_str()), close);
  if (!listing) return error_if(true);
  while (true) {
    errno = 0;
    const dirent* entry = readdir(listing.get());
    if (entry == nullptr) return error_if(errno != 0);
    const std::string_view name = entry->d_name;
    if (name != "." && name != ".." && name.starts_with(start)) entries.push_back(folder / name);
  }
}

std::uint64_t max_file_size() noexcept {
  rlimit limit{};
  const bool limited = getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
  return limited ? limit.rlim_cur : std::numeric_limits<std::uint64_t>::max();
}

bool means_no_room(std::error_code error) noexcept {
  return error.value() == ENOSPC || error.value() == EDQUOT || error.value() == EFBIG;
}

}  // namespace drywood::os
