// Reading and writing files. Every failure names the file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "os/file.hpp"

namespace drywood {

/// Read-only bytes and whatever keeps them alive.
struct SharedBytes {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;
  bool mapped = false;  ///< They lie in a mapping of a file that the library made.

  SharedBytes slice(std::span<const std::byte> part) const { return {part, owner, mapped}; }

  /// Gives back the memory behind `part` if it is mapped. Reading it again reloads it.
  void release(std::span<const std::byte> part) const noexcept;
};

inline std::string_view as_text(std::span<const std::byte> bytes) noexcept {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline std::span<const std::byte> text_bytes(std::string_view text) noexcept {
  return std::as_bytes(std::span(text));
}

/// On Windows a path's own conversions go through the locale's code page; these never do.
std::string utf8_of(const std::filesystem::path& path);
std::filesystem::path path_from_utf8(std::string_view text);

/// Throws "PATH: cannot ACTION: CAUSE" if there is an error.
void check_file(std::error_code error, std::string_view action, const std::filesystem::path& path);

/// The entries whose names begin with `start`, in no order. A read error only shortens the list.
std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder,
                                              std::string_view start = {});

/// True also for a dangling link, so that opening it reports that instead of it being skipped.
/// Throws if the system cannot tell.
bool file_present(const std::filesystem::path& path);

/// Whether a file begins with these bytes.
bool file_starts_with(const std::filesystem::path& path, std::string_view start);

/// A whole regular file, mapped or read, on a 64-byte boundary.
SharedBytes load_file(const std::filesystem::path& path, bool map);

/// Makes `part` of what `load_file` returned hold what the disk holds now, bypassing the system's
/// cache as far as no other mapping pins it. A copy changes only if `accept` takes the new bytes.
void reload_part(const std::filesystem::path& path, const SharedBytes& file,
                 std::span<const std::byte> part,
                 const std::function<bool(std::span<const std::byte>)>& accept);

/// A copy on a 64-byte boundary.
SharedBytes copy_bytes(std::span<const std::byte> bytes);

/// A UTF-8 file of at most `limit` bytes, without its byte-order mark. Refuses UTF-16.
std::string read_text_file(const std::filesystem::path& path, std::size_t limit);

/// Hands over a regular file piece by piece.
void read_pieces(const std::filesystem::path& path,
                 const std::function<void(std::string_view)>& receive);

void create_folders(const std::filesystem::path& folder);

/// Writes a small `AtomicFile`, and creates its folders if they are missing.
void replace_text_file(const std::filesystem::path& path, std::string_view content);

/// Creates a lock file, and takes the exclusive `flock` that huggingface_hub takes too. It is held
/// until the result is closed. Nothing if another process holds it.
std::optional<os::File> try_lock_file(const std::filesystem::path& path);

/// Whether this is a temporary name under which drywood writes a file.
bool is_partial_file(const std::filesystem::path& path);

/// Where a file that is written to `path` belongs: at the end of its chain of symbolic links, even
/// if nothing is there yet.
std::filesystem::path follow_links(const std::filesystem::path& path);

/// Removes the `PartialFile`s in a folder whose processes were killed, as far as that is allowed.
void remove_abandoned_files(const std::filesystem::path& folder);

/// A new `.partial` file, which the destructor removes. It is locked for as long as this object
/// lives, which distinguishes it from one that a killed process abandoned. The constructor removes
/// the abandoned ones in its folder.
class PartialFile {
 public:
  /// Claims `size` bytes in the folder that `output` leads to. Failures name `output`.
  PartialFile(const std::filesystem::path& output, std::uint64_t size, os::Readers readers);
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;
  ~PartialFile();

  const std::filesystem::path& path() const noexcept { return path_; }
  const os::File& file() const noexcept { return file_; }

  /// After these, the file is no longer this object's to remove.
  std::error_code rename(const std::filesystem::path& target) noexcept;
  os::File unlink() noexcept;

 private:
  PartialFile() = default;

  std::filesystem::path path_;
  os::File file_;
};

/// Room on disk for work in progress. It has no name, so not even a killed process leaves it
/// behind.
class ScratchFile {
 public:
  /// Claims `size` bytes in the folder of `neighbour`, which failures name.
  ScratchFile(std::filesystem::path neighbour, std::uint64_t size);

  void write(std::uint64_t offset, std::span<const std::byte> bytes);
  void read(std::uint64_t offset, std::span<std::byte> out) const;

 private:
  std::filesystem::path neighbour_;
  os::File file_;
};

/// A name in the folder of `output` for a file that is removed when this ends, or by the next
/// writer in that folder if the process is killed.
class ScratchPath {
 public:
  explicit ScratchPath(const std::filesystem::path& output);
  ScratchPath(const ScratchPath&) = delete;
  ScratchPath& operator=(const ScratchPath&) = delete;
  ~ScratchPath();

  const std::filesystem::path& path() const noexcept { return path_; }

 private:
  PartialFile lock_;  // The file at `path_` is replaced by a rename, so it cannot hold the lock.
  std::filesystem::path path_;
};

/// A file that appears under its name whole or not at all. It is written through symbolic links,
/// and keeps the permissions of a file that it replaces.
class AtomicFile {
 public:
  /// Claims `size` bytes at once where the system can, so that a full disk shows before the work.
  AtomicFile(std::filesystem::path path, std::uint64_t size,
             os::Readers readers = os::Readers::usual);

  void write(std::uint64_t offset, std::span<const std::byte> bytes);
  /// Syncs the file and puts it in place.
  void commit();

 private:
  std::filesystem::path path_;  // As the caller spelled it, for messages.
  std::filesystem::path target_;
  PartialFile partial_;
};

}  // namespace drywood
