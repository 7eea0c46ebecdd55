#include "base/file.hpp"

#include <algorithm>

#include "base/checked.hpp"
#include "base/error.hpp"
#include "base/memory.hpp"
#include "os/process.hpp"

namespace drywood {
namespace {

namespace fs = std::filesystem;

void read_all(const os::File& file, std::uint64_t offset, std::span<std::byte> out,
              const fs::path& path) {
  const std::size_t wanted = out.size();
  check_file(file.read(offset, out), "read it", path);
  if (out.size() < wanted) fail(ErrorCode::io, "{}: it shrank while being read", display(path));
}

constexpr std::string_view partial_start = ".drywood-";
constexpr std::string_view partial_end = ".partial";

fs::path folder_of(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : fs::path(".");
}

/// Whether a name that has `partial_start` goes on as "PROCESS-NUMBER.partial".
bool names_partial_file(const fs::path& path) {
  const std::string numbers = utf8_of(path.stem()).substr(partial_start.size() - 1);
  return path.extension() == partial_end && std::ranges::count(numbers, '-') == 2 &&
         numbers.find_first_not_of("0123456789abcdef-") == numbers.npos;
}

/// The file of the `ScratchPath` that holds this lock.
fs::path scratch_path_of(fs::path lock) { return lock.replace_extension(".scratch.partial"); }

// A rename would replace a device or a pipe, and would fail on a folder only after the work.
fs::path regular_target(const fs::path& path) {
  fs::path target = follow_links(path);
  std::error_code ignored;
  if (!target.has_filename() ||
      (fs::exists(path, ignored) && !fs::is_regular_file(path, ignored))) {
    fail(ErrorCode::invalid_argument, "{}: the output must name a regular file", display(path));
  }
  return target;
}

class InputFile {
 public:
  explicit InputFile(const fs::path& path) : path_(path) {
    const std::error_code error = file_.open(path, os::File::Mode::read);
    if (error == std::errc::no_such_file_or_directory && file_present(path)) {
      fail(ErrorCode::not_found,
           "{}: the link points at nothing. If the folder came from the Hugging Face cache, "
           "copy it again with `cp -rL`",
           display(path));
    }
    check_file(error, "open it", path);
    os::FileStatus status;
    check_file(file_.status(status), "read it", path);
    if (!status.regular) {
      fail(ErrorCode::invalid_argument, "{}: expected a regular file", display(path));
    }
    if (!std::in_range<std::size_t>(status.size)) {
      fail(ErrorCode::limit_exceeded, "{}: too large for this machine", display(path));
    }
    size_ = static_cast<std::size_t>(status.size);
  }

  std::size_t size() const noexcept { return size_; }

  void read_into(std::span<std::byte> out, std::size_t offset = 0) const {
    read_all(file_, offset, out, path_);
  }

  void drop_cached(std::size_t offset, std::size_t size) const { file_.drop_cached(offset, size); }

  SharedBytes map() const {
    const std::byte* start = nullptr;
    check_file(file_.map(size_, start), "map it", path_);
    const auto unmap = [size = size_](const std::byte* view) { os::unmap_file(view, size); };
    return {{start, size_}, std::shared_ptr<const std::byte>(start, unmap), true};
  }

 private:
  const fs::path& path_;
  os::File file_;
  std::size_t size_ = 0;
};

}  // namespace

void SharedBytes::release(std::span<const std::byte> part) const noexcept {
  if (mapped && !part.empty()) os::release_mapped(part);
}

std::string utf8_of(const fs::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

fs::path path_from_utf8(std::string_view text) { return std::u8string(text.begin(), text.end()); }

void check_file(std::error_code error, std::string_view action, const fs::path& path) {
  if (!error) return;
  fail(error == std::errc::no_such_file_or_directory ? ErrorCode::not_found : ErrorCode::io,
       "{}: cannot {}: {}{}", display(path), action, error.message(),
       os::means_no_room(error) ? ". Free some space or choose another disk" : "");
}

std::vector<fs::path> entries_of(const fs::path& folder, std::string_view start) {
  std::vector<fs::path> entries;
  os::list_folder(folder, entries, start);
  return entries;
}

bool file_present(const fs::path& path) {
  os::FileStatus status;
  const std::error_code error = os::entry_status(path, status);
  if (error == std::errc::no_such_file_or_directory || error == std::errc::not_a_directory) {
    return false;
  }
  check_file(error, "look for it", path);
  return true;
}

bool file_starts_with(const fs::path& path, std::string_view start) {
  const InputFile file(path);
  std::string found(std::min(file.size(), start.size()), '\0');
  file.read_into(std::as_writable_bytes(std::span(found)));
  return found == start;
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
    // The file may have been renamed or removed since it was mapped, so a failure is ignored.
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

void read_pieces(const fs::path& path, const std::function<void(std::string_view)>& receive) {
  const InputFile file(path);
  std::string piece;
  for (std::size_t offset = 0; offset < file.size(); offset += piece.size()) {
    piece.resize(std::min(file.size() - offset, std::size_t{1} << 18));
    file.read_into(std::as_writable_bytes(std::span(piece)), offset);
    receive(piece);
  }
}

void create_folders(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  check_file(error, "create it", folder);
}

void replace_text_file(const fs::path& path, std::string_view content) {
  create_folders(folder_of(path));
  AtomicFile file(path, content.size());
  file.write(0, text_bytes(content));
  file.commit();
}

std::optional<os::File> try_lock_file(const fs::path& path) {
  create_folders(folder_of(path));
  for (os::File file;;) {
    check_file(file.open(path, os::File::Mode::create_or_keep), "open it", path);
    std::error_code error = file.try_lock();
    if (error == std::errc::operation_would_block) return std::nullopt;
    if (!error) error = file.check_name(path);
    // Some holders delete the file as they let go, and a lock on a deleted file excludes nobody.
    if (error == std::errc::no_such_file_or_directory) continue;
    check_file(error, "lock it", path);
    return file;
  }
}

bool is_partial_file(const fs::path& path) {
  return utf8_of(path.filename()).starts_with(partial_start) && path.extension() == partial_end;
}

fs::path follow_links(const fs::path& path) {
  constexpr int max_links = 64;
  fs::path target = path;
  for (int links = 0; links < max_links; ++links) {
    const fs::path next = os::link_target(target);
    if (next.empty()) return target;
    // The system may forbid following a link, such as another user's in a folder open to all.
    std::error_code error;
    if (!fs::status_known(fs::status(target, error))) check_file(error, "follow the link", path);
    target = target.parent_path() / next;
  }
  fail(ErrorCode::io, "{}: its symbolic links form a loop", display(path));
}

void remove_abandoned_files(const fs::path& folder) {
  for (const fs::path& path : entries_of(folder, partial_start)) {
    if (!names_partial_file(path)) continue;
    // Only the holder of a file's lock renames or removes it, so once it is locked here, the name
    // cannot come to mean another file.
    os::File file;
    if (file.open(path, os::File::Mode::update) || file.try_lock() || file.check_name(path))
      continue;
    os::remove_file(scratch_path_of(path));
    os::remove_file(path);
  }
}

// Delegating to another constructor makes the destructor run if this body throws.
PartialFile::PartialFile(const fs::path& output, std::uint64_t size, os::Readers readers)
    : PartialFile() {
  if (const std::uint64_t limit = os::max_file_size(); size > limit) {
    fail(ErrorCode::io, "{}: cannot write {} bytes: this process may write files of at most {}",
         display(output), size, limit);
  }
  const fs::path folder = folder_of(follow_links(output));
  remove_abandoned_files(folder);
  for (int attempt = 0; path_.empty(); ++attempt) {
    fs::path name =
        folder / format_text("{}{}-{}{}", partial_start, os::process_id(), attempt, partial_end);
    std::error_code error = file_.open(name, os::File::Mode::create_new, readers);
    if (error == std::errc::file_exists) continue;
    check_file(error, "create it", output);
    // Before the file is locked, another writer may take it for abandoned and remove it; then try
    // the next name. That cannot happen on a file system without locks.
    if (file_.try_lock() == std::errc::operation_would_block) continue;
    error = file_.check_name(name);
    if (error == std::errc::no_such_file_or_directory) continue;
    path_ = std::move(name);
    check_file(error, "create it", output);
  }
  if (const std::error_code full = file_.claim(size)) {
    check_file(full, format_text("write {} bytes", size), output);
  }
}

PartialFile::~PartialFile() { unlink(); }

std::error_code PartialFile::rename(const fs::path& target) noexcept {
  if (const std::error_code error = os::rename_file(path_, target)) return error;
  path_.clear();
  file_.unlock();  // A child that the host has forked would keep the lock.
  file_.close();
  return {};
}

os::File PartialFile::unlink() noexcept {
  if (!path_.empty()) os::remove_file(path_);
  path_.clear();
  return std::move(file_);
}

ScratchPath::ScratchPath(const fs::path& output)
    : lock_(output, 0, os::Readers::owner), path_(scratch_path_of(lock_.path())) {}

ScratchPath::~ScratchPath() { os::remove_file(path_); }

ScratchFile::ScratchFile(fs::path neighbour, std::uint64_t size)
    : neighbour_(std::move(neighbour)),
      file_(PartialFile(neighbour_, size, os::Readers::owner).unlink()) {}

void ScratchFile::write(std::uint64_t offset, std::span<const std::byte> bytes) {
  check_file(file_.write(offset, bytes), "write it", neighbour_);
}

void ScratchFile::read(std::uint64_t offset, std::span<std::byte> out) const {
  read_all(file_, offset, out, neighbour_);
}

// The file that is replaced may be private, so its successor is private until it is complete.
AtomicFile::AtomicFile(fs::path path, std::uint64_t size, os::Readers readers)
    : path_(std::move(path)),
      target_(regular_target(path_)),
      partial_(path_, size, file_present(target_) ? os::Readers::owner : readers) {}

void AtomicFile::write(std::uint64_t offset, std::span<const std::byte> bytes) {
  check_file(partial_.file().write(offset, bytes), "write it", path_);
}

void AtomicFile::commit() {
  const fs::path folder = folder_of(target_);
  check_file(partial_.file().sync(), "write it", path_);
  check_file(partial_.file().copy_permissions(target_), "keep its permissions", path_);
  check_file(partial_.rename(target_), "write it", path_);
  os::sync_folder(folder);  // The file is already whole, so a refusal here is no failure.
}

}  // namespace drywood
