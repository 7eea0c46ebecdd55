#include "base/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/checked.hpp"
#include "base/error.hpp"
#include "base/memory.hpp"

namespace drywood {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_with_errno(int number, std::string_view action, const fs::path& path) {
  const bool full = number == ENOSPC || number == EDQUOT || number == EFBIG;
  fail(number == ENOENT ? ErrorCode::not_found : ErrorCode::io, "{}: cannot {}: {}{}",
       display(path), action, std::generic_category().message(number),
       full ? ". Free some space or choose another disk" : "");
}

struct Descriptor {
  explicit Descriptor(int value) noexcept : number(value) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number >= 0) close(number);
  }
  int number;
};

void read_at(int descriptor, std::uint64_t offset, std::span<std::byte> out, const fs::path& path) {
  while (!out.empty()) {
    const ssize_t count = pread(descriptor, out.data(), std::min<std::size_t>(out.size(), 1U << 30),
                                static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_with_errno(errno, "read it", path);
    if (count == 0) fail(ErrorCode::io, "{}: it shrank while being read", display(path));
    out = out.subspan(static_cast<std::size_t>(count));
    offset += static_cast<std::uint64_t>(count);
  }
}

void write_at(int descriptor, std::uint64_t offset, std::span<const std::byte> bytes,
              const fs::path& path) {
  while (!bytes.empty()) {
    const ssize_t count =
        pwrite(descriptor, bytes.data(), std::min<std::size_t>(bytes.size(), 1U << 30),
               static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) fail_with_errno(count < 0 ? errno : ENOSPC, "write it", path);
    bytes = bytes.subspan(static_cast<std::size_t>(count));
    offset += static_cast<std::uint64_t>(count);
  }
}

/// Opens a new file of `size` bytes in the folder of `path`, and sets `name` to where it is.
int create_beside(const fs::path& path, std::uint64_t size, fs::path& name) {
  // Writing past this limit would raise a signal that ends the host.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
    fail(ErrorCode::io, "{}: cannot write {} bytes: this process may write files of at most {}",
         display(path), size, limit.rlim_cur);
  }
  Descriptor file(-1);
  for (int attempt = 0; file.number < 0; ++attempt) {
    name = path.parent_path() / format_text(".drywood-{}-{}.partial", getpid(), attempt);
    file.number = open(name.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file.number < 0 && errno != EEXIST) fail_with_errno(errno, "create it", path);
  }
#ifdef __linux__
  if (fallocate(file.number, 0, 0, static_cast<off_t>(size)) != 0) {
    const int number = errno;
    if (number == ENOSPC || number == EDQUOT || number == EFBIG) {
      unlink(name.c_str());
      fail_with_errno(number, format_text("write {} bytes", size), path);
    }
  }
#endif
  return std::exchange(file.number, -1);
}

class InputFile {
 public:
  // O_NONBLOCK keeps a named pipe from hanging the open; it is refused just below.
  explicit InputFile(const fs::path& path)
      : path_(path), file_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (file_.number < 0) {
      const int number = errno;
      if (number == ENOENT && file_present(path)) {
        fail(ErrorCode::not_found,
             "{}: the link points at nothing. If the folder came from the Hugging Face cache, "
             "copy it again with `cp -rL`",
             display(path));
      }
      fail_with_errno(number, "open it", path);
    }
    struct stat status {};
    if (fstat(file_.number, &status) != 0) fail_with_errno(errno, "read it", path);
    if (!S_ISREG(status.st_mode)) {
      fail(ErrorCode::invalid_argument, "{}: expected a regular file", display(path));
    }
    if (!std::in_range<std::size_t>(status.st_size)) {
      fail(ErrorCode::limit_exceeded, "{}: too large for this machine", display(path));
    }
    size_ = static_cast<std::size_t>(status.st_size);
  }

  std::size_t size() const noexcept { return size_; }

  void read_into(std::span<std::byte> out, std::size_t offset = 0) const {
    read_at(file_.number, offset, out, path_);
  }

  void drop_cached([[maybe_unused]] std::size_t offset, [[maybe_unused]] std::size_t size) const {
#ifdef POSIX_FADV_DONTNEED
    posix_fadvise(file_.number, static_cast<off_t>(offset), static_cast<off_t>(size),
                  POSIX_FADV_DONTNEED);
#endif
  }

  SharedBytes map() const {
    void* start = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file_.number, 0);
    if (start == MAP_FAILED) fail_with_errno(errno, "map it", path_);
    std::shared_ptr<void> owner(start, [size = size_](void* address) { munmap(address, size); });
    return {{static_cast<const std::byte*>(start), size_}, std::move(owner), true};
  }

 private:
  const fs::path& path_;
  Descriptor file_;
  std::size_t size_ = 0;
};

}  // namespace

void SharedBytes::release(std::span<const std::byte> part) const noexcept {
  if (!mapped || part.empty()) return;
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(part.data()) % system_page_size();
  madvise(const_cast<std::byte*>(part.data()) - lead, part.size() + lead, MADV_DONTNEED);
}

bool file_present(const fs::path& path) noexcept {
  struct stat status {};
  return lstat(path.c_str(), &status) == 0;
}

SharedBytes load_file(const fs::path& path, bool map) {
  const InputFile file(path);
  if (map && file.size() > 0) return file.map();
  const auto buffer = std::make_shared<Buffer>(file.size());
  file.read_into(buffer->bytes());
  return {buffer->bytes(), buffer};
}

void reload_part(const fs::path& path, const SharedBytes& file, std::span<const std::byte> part,
                 const std::function<bool(std::span<const std::byte>)>& accept) {
  // The system may cache a file in pieces this large, and drops only whole ones.
  constexpr std::size_t piece = std::size_t{2} << 20;
  const auto offset = static_cast<std::size_t>(part.data() - file.bytes.data());
  const std::size_t start = offset - offset % piece;
  const std::size_t size = round_up(offset + part.size(), piece) - start;
  file.release(file.bytes.subspan(start, std::min(size, file.bytes.size() - start)));
  if (file.mapped) {
    // A mapping outlives its file's name.
    static_cast<void>(guard([&] { InputFile(path).drop_cached(start, size); }));
    return;
  }
  const InputFile input(path);
  input.drop_cached(start, size);
  const Buffer fresh(part.size());
  input.read_into(fresh.bytes(), offset);
  if (!accept(fresh.bytes())) return;
  // Other threads may be reading, so only the damaged bytes are written.
  for (std::size_t i = 0; i < part.size(); ++i) {
    if (part[i] != fresh.data()[i]) const_cast<std::byte&>(part[i]) = fresh.data()[i];
  }
}

SharedBytes copy_bytes(std::span<const std::byte> bytes) {
  const auto buffer = std::make_shared<Buffer>(bytes.size());
  std::copy(bytes.begin(), bytes.end(), buffer->data());
  return {buffer->bytes(), buffer};
}

std::string read_text_file(const fs::path& path, std::size_t limit) {
  const InputFile file(path);
  if (file.size() > limit) {
    fail(ErrorCode::limit_exceeded, "{}: {} bytes is more than the limit of {}", display(path),
         file.size(), limit);
  }
  std::string text(file.size(), '\0');
  file.read_into(std::as_writable_bytes(std::span(text)));
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    fail(ErrorCode::corrupt, "{}: the text is UTF-16. Save it as UTF-8", display(path));
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

ScratchPath::ScratchPath(const fs::path& output)
    : path_(output.parent_path() / format_text(".drywood-{}-{:x}.partial", getpid(),
                                               reinterpret_cast<std::uintptr_t>(this))) {}

ScratchPath::~ScratchPath() {
  std::error_code ignored;
  fs::remove(path_, ignored);
}

ScratchFile::ScratchFile(fs::path neighbour, std::uint64_t size)
    : neighbour_(std::move(neighbour)) {
  fs::path name;
  descriptor_ = create_beside(neighbour_, size, name);
  unlink(name.c_str());
}

ScratchFile::~ScratchFile() { close(descriptor_); }

void ScratchFile::write(std::uint64_t offset, std::span<const std::byte> bytes) {
  write_at(descriptor_, offset, bytes, neighbour_);
}

void ScratchFile::read(std::uint64_t offset, std::span<std::byte> out) const {
  read_at(descriptor_, offset, out, neighbour_);
}

AtomicFile::AtomicFile(fs::path path, std::uint64_t size) : path_(std::move(path)) {
  // The rename would replace a device or a pipe, and would fail on a folder only after the work.
  struct stat status {};
  if (path_.empty() || (stat(path_.c_str(), &status) == 0 && !S_ISREG(status.st_mode))) {
    fail(ErrorCode::invalid_argument, "{}: the output must name a regular file", display(path_));
  }
  descriptor_ = create_beside(path_, size, temporary_);
}

AtomicFile::~AtomicFile() { discard(); }

void AtomicFile::discard() noexcept {
  if (descriptor_ >= 0) close(std::exchange(descriptor_, -1));
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::uint64_t offset, std::span<const std::byte> bytes) {
  write_at(descriptor_, offset, bytes, path_);
}

void AtomicFile::commit() {
  const fs::path folder = path_.has_parent_path() ? path_.parent_path() : fs::path(".");
  if (fsync(descriptor_) != 0 || close(std::exchange(descriptor_, -1)) != 0 ||
      rename(temporary_.c_str(), path_.c_str()) != 0) {
    fail_with_errno(errno, "write it", path_);
  }
  temporary_.clear();
  // Makes the new name durable. The file is already whole, so a refusal here is no failure.
  const Descriptor directory(open(folder.c_str(), O_RDONLY | O_CLOEXEC));
  if (directory.number >= 0) fsync(directory.number);
}

}  // namespace drywood
