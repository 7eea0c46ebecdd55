// For Linux, macOS and other POSIX systems.
#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <limits>
#include <memory>

#include "os/file.hpp"
#include "os/process.hpp"

namespace drywood::os {
namespace {

/// macOS refuses to move 2 GiB or more at once.
constexpr std::size_t most_at_once = std::size_t{1} << 30;

std::error_code error_if(bool failed) noexcept {
  return failed ? std::error_code(errno, std::generic_category()) : std::error_code();
}

int descriptor(std::intptr_t handle) noexcept { return static_cast<int>(handle); }

FileStatus summary_of(const struct stat& status) noexcept {
  return {S_ISREG(status.st_mode), static_cast<std::uint64_t>(status.st_size)};
}

}  // namespace

std::error_code File::open(const Path& path, Mode mode) noexcept {
  close();
  const int writing = O_RDWR | O_CREAT | O_NOFOLLOW | (mode == Mode::create_new ? O_EXCL : 0);
  const int flags = (mode == Mode::read ? O_RDONLY : writing) | O_CLOEXEC | O_NONBLOCK;
  handle_ = ::open(path.c_str(), flags, 0666);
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

std::error_code list_folder(const Path& folder, std::vector<Path>& entries) {
  const auto close = [](DIR* open) { closedir(open); };
  const std::unique_ptr<DIR, decltype(close)> listing(opendir(folder.c_str()), close);
  if (!listing) return error_if(true);
  while (true) {
    errno = 0;
    const dirent* entry = readdir(listing.get());
    if (entry == nullptr) return error_if(errno != 0);
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") entries.push_back(folder / name);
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
