#include "files.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "console.hpp"
#include "failure.hpp"
#include "interrupt.hpp"
#include "json.hpp"

namespace drywood::cli {
namespace {

fs::path home_folder() {
  const auto home = environment("HOME");
  if (!home) fail("HOME is not set. Set it, or set XDG_CACHE_HOME to a folder for models");
  return *home;
}

/// `make` creates a file under a temporary name, and returns false with `errno` set if it cannot.
void replace_with(const fs::path& path, const std::function<bool(const fs::path&)>& make) {
  make_folders(path.parent_path());
  const fs::path temporary = path.parent_path() / fmt::format(".drywood-{}.partial", getpid());
  unlink(temporary.c_str());
  if (make(temporary) && rename(temporary.c_str(), path.c_str()) == 0) return;
  const int number = errno;
  unlink(temporary.c_str());
  fail_on_file(path, "write", number);
}

/// After a failed read or write. A parent process may have left a pipe in non-blocking mode, and
/// then this waits for it.
bool may_retry(int descriptor, short event) noexcept {
  if (errno != EAGAIN) return errno == EINTR;
  pollfd wanted{descriptor, event, 0};
  return poll(&wanted, 1, -1) >= 0 || errno == EINTR;
}

bool still_at(const File& file, const fs::path& path) {
  struct stat held {};
  struct stat named {};
  return fstat(file.descriptor(), &held) == 0 && stat(path.c_str(), &named) == 0 &&
         held.st_ino == named.st_ino;
}

}  // namespace

std::string input_name(const fs::path& path) { return path == "-" ? "stdin" : path.string(); }

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::optional<fs::path> environment_path(const char* name) {
  const auto value = environment(name);
  if (!value) return std::nullopt;
  return value->starts_with("~/") ? home_folder() / value->substr(2) : fs::path(*value);
}

fs::path user_cache_folder() {
  if (const auto folder = environment_path("XDG_CACHE_HOME")) return *folder;
  return home_folder() / ".cache";
}

void fail_on_file(const fs::path& path, std::string_view action, int number) {
  const bool full = number == ENOSPC || number == EDQUOT || number == EFBIG;
  fail("{}: cannot {} it: {}{}", input_name(path), action, std::strerror(number),
       full ? ". Free some space, or use another disk" : "");
}

bool write_all(int descriptor, std::string_view bytes) noexcept {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && !may_retry(descriptor, POLLOUT)) return false;
    if (count > 0) bytes.remove_prefix(static_cast<std::size_t>(count));
  }
  return true;
}

File::File(const fs::path& path, int flags)
    : descriptor_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail_on_file(path, "open", errno);
}

File::~File() { close(descriptor_); }

std::size_t read_some(int descriptor, std::span<char> buffer, const fs::path& path) {
  for (;;) {
    const ssize_t count = read(descriptor, buffer.data(), buffer.size());
    if (count < 0 && !may_retry(descriptor, POLLIN)) fail_on_file(path, "read", errno);
    throw_if_interrupted();
    if (count >= 0) return static_cast<std::size_t>(count);
  }
}

void read_pieces(const fs::path& path, const std::function<void(std::string_view)>& receive) {
  std::optional<File> file;
  const int descriptor = path == "-" ? STDIN_FILENO : file.emplace(path, O_RDONLY).descriptor();
  std::string buffer(std::size_t{1} << 18, '\0');
  while (const std::size_t count = read_some(descriptor, buffer, path)) {
    receive({buffer.data(), count});
  }
}

std::string read_bytes(const fs::path& path) {
  std::string bytes;
  read_pieces(path, [&](std::string_view piece) {
    if (bytes.size() + piece.size() > most_input_bytes) {
      fail("{}: larger than the limit of 256 MiB. Split it", input_name(path));
    }
    bytes += piece;
  });
  return bytes;
}

void refuse_utf16(std::string_view start, const fs::path& path) {
  // Without a byte-order mark, UTF-16 shows by the zero half of its first ASCII character.
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF") ||
      start.substr(0, 2).find('\0') != start.npos) {
    fail("{}: the text is UTF-16. Save it as UTF-8", input_name(path));
  }
}

std::string read_lines(const fs::path& path) {
  std::string text = read_bytes(path);
  refuse_utf16(text, path);
  std::size_t kept = 0;
  for (std::size_t i = text.starts_with(byte_order_mark) ? 3 : 0; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] == '\n') continue;
    text[kept++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(kept);
  return text;
}

std::string read_text(const fs::path& path) {
  std::string text = read_lines(path);
  if (const std::size_t zero = text.find('\0'); zero != std::string::npos) {
    fail("{}: not text: it has a zero byte near offset {}. Remove it", input_name(path), zero);
  }
  if (!is_utf8(text)) fail("{}: not UTF-8 text. Save it as UTF-8", input_name(path));
  return text;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blank = " \t\r\n";
  const std::size_t first = text.find_first_not_of(blank);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(blank) + 1 - first);
}

std::vector<fs::path> files_in(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator at(folder, error), end; !error && at != end; at.increment(error)) {
    files.push_back(at->path());
  }
  return files;
}

bool is_partial(const fs::path& path) {
  return path.filename().string().starts_with(".drywood-") && path.extension() == ".partial";
}

void remove_files(const fs::path& folder, const std::function<bool(const fs::path&)>& chosen) {
  for (const fs::path& file : files_in(folder)) {
    if (chosen(file)) unlink(file.c_str());
  }
}

void as_far_as_possible(const std::function<void()>& work) {
  try {
    work();
  } catch (const std::runtime_error&) {
    return;  // A later run tries again.
  }
}

void make_folders(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail_on_file(folder, "create", error.value());
}

void replace_file(const fs::path& path, std::string_view content) {
  replace_with(path, [&](const fs::path& temporary) {
    return write_all(File(temporary, O_WRONLY | O_CREAT | O_EXCL).descriptor(), content);
  });
}

void replace_link(const fs::path& path, const fs::path& target) {
  replace_with(path, [&](const fs::path& temporary) {
    return symlink(target.c_str(), temporary.c_str()) == 0;
  });
}

FileLock::FileLock(const fs::path& path, Wait wait) {
  make_folders(path.parent_path());
  for (bool told = false;;) {
    const File& file = file_.emplace(path, O_RDWR | O_CREAT);
    if (flock(file.descriptor(), LOCK_EX | LOCK_NB) == 0) {
      // Some holders delete the file as they let go, and a lock on a deleted file excludes nobody.
      if (still_at(file, path)) return;
    } else if (errno != EWOULDBLOCK) {
      fail_on_file(path, "lock", errno);
    } else if (wait == Wait::no) {
      file_.reset();
      return;
    } else if (!std::exchange(told, true)) {
      note(fmt::format("Waiting for another process, which holds {}", path.string()));
    }
    pause_for(std::chrono::milliseconds(100));
  }
}

}  // namespace drywood::cli
