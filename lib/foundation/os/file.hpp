// The system's calls for files. They report in `std::error_code`, and throw only `std::bad_alloc`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

namespace drywood::os {

using Path = std::filesystem::path;

#ifdef _WIN32
constexpr bool can_remove_mapped_files = false;
#else
constexpr bool can_remove_mapped_files = true;
#endif

struct FileStatus {
  bool regular = false;
  std::uint64_t size = 0;
  /// Changes when the file is written to. Windows may delay that until the writer closes the
  /// file.
  std::uint64_t written = 0;
};

/// Who may use a file that is created.
enum class Readers {
  usual,  ///< Whoever the umask allows or, on Windows, the folder.
  owner,
};

/// An open file, which no child process inherits. It may be renamed or removed meanwhile.
class File {
 public:
  /// Modes that write never follow a symbolic link. No mode blocks on opening a pipe.
  enum class Mode { read, update, create_new, create_or_keep };

  File() = default;
  File(File&& other) noexcept : handle_(std::exchange(other.handle_, closed)) {}
  File& operator=(File&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~File() { close(); }

  std::error_code open(const Path& path, Mode mode, Readers readers = Readers::usual) noexcept;
  std::error_code close() noexcept;
  std::error_code status(FileStatus& found) const noexcept;
  /// Fails with `no_such_file_or_directory` if `path` no longer names this file.
  std::error_code check_name(const Path& path) const noexcept;

  /// Takes over the permissions of the regular file at `path`, if there is one, and its owner and
  /// group where the system allows that. Requires a mode that creates.
  std::error_code copy_permissions(const Path& path) const;
  /// Gives the file to all who share the folder that it lies in, if they do and the system allows
  /// it. A POSIX folder is shared when it is group-writable and setgid; on Windows its ACL decides.
  void share_as(const Path& folder) const noexcept;

  /// Fills `out` as far as the file goes, and shortens it to what was read.
  std::error_code read(std::uint64_t offset, std::span<std::byte>& out) const noexcept;
  /// Refuses to write past `max_file_size`, where the system would end the process.
  std::error_code write(std::uint64_t offset, std::span<const std::byte> bytes) const noexcept;
  /// Claims room on the disk where the system can. Fails only if there is none.
  std::error_code claim(std::uint64_t size) const noexcept;
  std::error_code sync() const noexcept;

  /// Fails with `operation_would_block` while another open file holds the lock.
  std::error_code try_lock() const noexcept;
  void unlock() const noexcept;

  /// Takes a part out of the system's cache where it can, so that the next read is from the disk.
  void drop_cached(std::uint64_t offset, std::uint64_t size) const noexcept;
  /// Sets `start` to a read-only view of the first `size` bytes, which outlives this object.
  std::error_code map(std::size_t size, const std::byte*& start) const noexcept;

 private:
  static constexpr std::intptr_t closed = -1;
  std::intptr_t handle_ = closed;
};

void unmap_file(const std::byte* start, std::size_t size) noexcept;
/// Gives back the memory behind a part of a file's view. Reading it again reloads it.
void release_mapped(std::span<const std::byte> part) noexcept;

/// Like `lstat`: for a symbolic link, it describes the link itself.
std::error_code entry_status(const Path& path, FileStatus& found) noexcept;
/// What a symbolic link holds; empty for anything else.
Path link_target(const Path& path);
/// Creates one folder that only its owner may use.
std::error_code make_private_folder(const Path& folder) noexcept;
/// Sets the time of the last change to now, if that is allowed.
void touch(const Path& path) noexcept;
std::error_code remove_file(const Path& path) noexcept;
/// Renames atomically, replacing `to` if it exists.
std::error_code rename_file(const Path& from, const Path& to) noexcept;
/// Makes the names in a folder durable, where the system can.
void sync_folder(const Path& folder) noexcept;
/// Appends the paths of the entries whose names begin with `start`, which is ASCII. It stands in
/// for `directory_iterator`, which in libstdc++ ends the process if an allocation fails.
std::error_code list_folder(const Path& folder, std::vector<Path>& entries,
                            std::string_view start = {});

/// The largest file that this process may write.
std::uint64_t max_file_size() noexcept;
bool means_no_room(std::error_code error) noexcept;

/// For the short files in which a system tells its state: the text, without a byte-order mark and
/// the space around it. Empty if the file cannot be read or fills `room`.
inline std::string_view read_short_file(const Path& path, std::span<char> room) noexcept {
  File file;
  std::span<std::byte> bytes = std::as_writable_bytes(room);
  if (file.open(path, File::Mode::read) || file.read(0, bytes) || bytes.size() == room.size()) {
    return {};
  }
  constexpr std::string_view space = " \t\r\n";
  std::string_view text(room.data(), bytes.size());
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  text = text.substr(0, text.find_last_not_of(space) + 1);
  return text.empty() ? text : text.substr(text.find_first_not_of(space));
}

}  // namespace drywood::os
