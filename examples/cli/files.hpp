// Files and the environment. Every failure names the file.
#pragma once

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace drywood::cli {

namespace fs = std::filesystem;

constexpr std::size_t most_input_bytes = std::size_t{256} << 20;
constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
/// How long a cache keeps an unused file that may or may not be wanted again.
constexpr std::chrono::seconds abandoned_after = std::chrono::days(30);

/// For messages: the path, or "stdin" for "-".
std::string input_name(const fs::path& path);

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

/// Reads once, and returns how many bytes came: 0 at the end. A failure names `path`.
std::size_t read_some(int descriptor, std::span<char> buffer, const fs::path& path);

/// Hands over a file or pipe piece by piece. The path "-" is stdin.
void read_pieces(const fs::path& path, const std::function<void(std::string_view)>& receive);

/// All its bytes, up to 256 MiB.
std::string read_bytes(const fs::path& path);

/// Fails if a file that begins with `start` is UTF-16.
void refuse_utf16(std::string_view start, const fs::path& path);

/// As `read_bytes`, without a byte-order mark, and with LF for every line end. Refuses UTF-16.
std::string read_lines(const fs::path& path);

/// As `read_lines`, and refuses all that is not UTF-8.
std::string read_text(const fs::path& path);

std::string_view trimmed(std::string_view text);

/// What a folder holds, as far as it can be read.
std::vector<fs::path> files_in(const fs::path& folder);

/// Whether this is the temporary name under which the command or the library writes a file.
bool is_partial(const fs::path& path);

/// Removes the files of a folder that `chosen` accepts.
void remove_files(const fs::path& folder, const std::function<bool(const fs::path&)>& chosen);

/// For housekeeping, whose failure must not end the command.
void as_far_as_possible(const std::function<void()>& work);

void make_folders(const fs::path& folder);

/// These make missing folders, and replace what is at `path` in one step.
void replace_file(const fs::path& path, std::string_view content);
void replace_link(const fs::path& path, const fs::path& target);

/// Waits for an exclusive `flock`, the kind that huggingface_hub takes, and holds it.
class FileLock {
 public:
  enum class Wait { no, yes };

  explicit FileLock(const fs::path& path, Wait wait = Wait::yes);

  /// False only if another process has it and this one did not wait.
  bool held() const { return file_.has_value(); }

 private:
  std::optional<File> file_;
};

}  // namespace drywood::cli
