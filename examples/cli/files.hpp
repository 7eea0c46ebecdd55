// Files and the environment. Every failure names the file.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace drywood::cli {

namespace fs = std::filesystem;

/// An empty variable counts as unset.
std::optional<std::string> environment(const char* name);

/// The same for a path, with a leading "~/" expanded.
std::optional<fs::path> environment_path(const char* name);

/// XDG_CACHE_HOME, or else ~/.cache.
fs::path user_cache_folder();

/// Such as "model.dw: cannot write it: the disk is full...", from an `errno` value.
[[noreturn]] void fail_on_file(const fs::path& path, std::string_view action, int number);

/// False, with `errno` set, if the system refuses.
bool write_all(int descriptor, std::string_view bytes) noexcept;

/// An open file descriptor.
class File {
 public:
  File(const fs::path& path, int flags);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
};

/// Hands over a file or pipe piece by piece. The path "-" is stdin.
void read_pieces(const fs::path& path, const std::function<void(std::string_view)>& receive);

/// All its bytes, up to 256 MiB.
std::string read_bytes(const fs::path& path);

/// The same without a byte-order mark, and with LF for every line end. Refuses UTF-16.
std::string read_lines(const fs::path& path);

/// As `read_lines`, and refuses all that is not UTF-8.
std::string read_text(const fs::path& path);

std::string_view trimmed(std::string_view text);

void make_folders(const fs::path& folder);

/// These make missing folders, and replace what is at `path` in one step.
void replace_file(const fs::path& path, std::string_view content);
void replace_link(const fs::path& path, const fs::path& target);

/// Waits for an exclusive `flock`, the kind that huggingface_hub takes, and holds it.
class FileLock {
 public:
  explicit FileLock(const fs::path& path);

 private:
  std::optional<File> file_;
};

}  // namespace drywood::cli
