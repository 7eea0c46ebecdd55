// One file for each value. Readers take no lock: a file appears whole, by a rename. Writers take
// turns under a lock on the ledger, a file that holds a bound on the size of all values.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <optional>
#include <system_error>
#include <thread>
#include <vector>

#include "base/checked.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "drywood/kv_store.hpp"

namespace drywood {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view value_suffix = ".dwkv";
constexpr std::size_t disk_block = 4096;  // A file counts as a whole number of these.
// A writer holds the lock for milliseconds, unless its process was suspended.
constexpr std::chrono::seconds lock_limit{10};

[[noreturn]] void fail_on(const fs::path& path, std::string_view action, int number = errno) {
  fail(ErrorCode::io, "{}: cannot {}: {}", display(path), action,
       std::generic_category().message(number));
}

void check_not_stopped(const std::stop_token& stop) {
  if (stop.stop_requested()) fail(ErrorCode::cancelled, "cancelled");
}

bool valid_name(std::string_view name) noexcept {
  return !name.empty() && name.size() <= 128 &&
         name.find_first_not_of("0123456789abcdefghijklmnopqrstuvwxyz-") == name.npos;
}

// Pages give away their prompts, so a new folder is its owner's alone.
void make_private_folder(const fs::path& folder) {
  std::error_code error;
  if (fs::create_directories(folder, error)) fs::permissions(folder, fs::perms::owner_all, error);
  if (std::error_code ignored; !fs::is_directory(folder, ignored)) {
    fail_on(folder, "use it as a folder for KV pages", error ? error.value() : ENOTDIR);
  }
}

class WritableFile {
 public:
  WritableFile(fs::path path, int flags)
      : path_(std::move(path)),
        descriptor_(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW | flags, 0666)) {
    if (descriptor_ < 0) fail_on(path_, "create it");
  }
  WritableFile(const WritableFile&) = delete;
  WritableFile& operator=(const WritableFile&) = delete;
  ~WritableFile() {
    flock(descriptor_, LOCK_UN);  // A child that the host has forked would keep the lock.
    close(descriptor_);
  }

  void lock(const std::stop_token& stop) {
    const auto deadline = std::chrono::steady_clock::now() + lock_limit;
    while (flock(descriptor_, LOCK_EX | LOCK_NB) != 0) {
      if (errno != EWOULDBLOCK && errno != EINTR) fail_on(path_, "lock it");
      check_not_stopped(stop);
      if (std::chrono::steady_clock::now() > deadline) {
        fail(ErrorCode::busy, "{}: another process keeps it locked", display(path_));
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }

  bool read(std::span<std::byte> out) const noexcept {
    return std::cmp_equal(pread(descriptor_, out.data(), out.size(), 0), out.size());
  }

  void write(std::span<const std::byte> bytes) {
    // Writing past this limit would raise a signal that ends the host.
    if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes.size() > limit.rlim_cur) {
      fail_on(path_, "write it", EFBIG);
    }
    for (std::size_t done = 0; done < bytes.size();) {
      const ssize_t count =
          pwrite(descriptor_, bytes.data() + done, bytes.size() - done, static_cast<off_t>(done));
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) fail_on(path_, "write it", count < 0 ? errno : ENOSPC);
      done += static_cast<std::size_t>(count);
    }
  }

 private:
  fs::path path_;
  int descriptor_;
};

// The ledger holds the number and its complement, so that damage shows.
std::optional<std::uint64_t> read_ledger(const WritableFile& ledger) {
  std::array<std::uint64_t, 2> pair{};
  if (!ledger.read(std::as_writable_bytes(std::span(pair))) || pair[0] != ~pair[1]) return {};
  return pair[0];
}

void write_ledger(WritableFile& ledger, std::uint64_t bytes) {
  const std::array pair{bytes, ~bytes};
  ledger.write(std::as_bytes(std::span(pair)));
}

class DirectoryStore final : public KvStore {
 public:
  DirectoryStore(fs::path folder, std::uint64_t max_bytes)
      : folder_(std::move(folder)), max_bytes_(max_bytes) {}

  std::string description() const override { return display(folder_); }

  Status find(std::span<const std::string_view> names, std::span<bool> found,
              const std::stop_token& stop) override {
    return guard([&] {
      for (std::size_t i = 0; i < std::min(names.size(), found.size()); ++i) {
        check_not_stopped(stop);
        found[i] = use(path_of(names[i])).has_value();
      }
    });
  }

  Status get(std::span<const std::string_view> names, std::size_t max_bytes,
             const Receiver& receive, const std::stop_token& stop) override {
    return guard([&] {
      for (std::size_t i = 0; i < names.size(); ++i) {
        check_not_stopped(stop);
        const fs::path path = path_of(names[i]);
        if (const auto size = use(path); !size || *size > max_bytes) continue;
        // A file that cannot be read, or has just been evicted, says nothing about the others.
        const auto value = guard([&] { return load_file(path, false); });
        if (value && value->bytes.size() <= max_bytes) receive(i, value->bytes);
      }
    });
  }

  Status put(std::span<const Entry> entries, const std::stop_token& stop) override {
    return guard([&] {
      make_private_folder(folder_);  // Somebody may have cleared the cache.
      WritableFile ledger(folder_ / "drywood-ledger", 0);
      ledger.lock(stop);
      for (const Entry& entry : entries) {
        check_not_stopped(stop);
        const fs::path path = path_of(entry.name);
        claim(ledger, round_up(entry.value.size() + 1, disk_block), stop);
        place(path, entry.value);
      }
    });
  }

 private:
  struct Stored {
    fs::file_time_type used;
    std::uint64_t bytes;
    fs::path path;
  };

  fs::path path_of(std::string_view name) const {
    if (!valid_name(name)) {
      fail(ErrorCode::invalid_argument, "expected a name of 1 to 128 of 0-9, a-z and -, found {}",
           quote(name));
    }
    return folder_ / std::string(name).append(value_suffix);
  }

  // The size of the value, if there is one. Its time of change becomes its time of use.
  static std::optional<std::uint64_t> use(const fs::path& path) noexcept {
    struct stat status {};
    if (lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
    utimensat(AT_FDCWD, path.c_str(), nullptr, AT_SYMLINK_NOFOLLOW);  // Unless it is read-only.
    return status.st_size;
  }

  // The ledger grows before the folder does, so that a kill leaves it too high, never too low.
  void claim(WritableFile& ledger, std::uint64_t bytes, const std::stop_token& stop) const {
    if (bytes > max_bytes_) {
      fail(ErrorCode::limit_exceeded, "{}: a value takes {} bytes, but the store may hold only {}",
           description(), bytes, max_bytes_);
    }
    std::optional<std::uint64_t> used = read_ledger(ledger);
    if (!used || *used > max_bytes_ - bytes) used = evict_to(max_bytes_ - bytes, stop);
    write_ledger(ledger, *used + bytes);
  }

  // Returns the true size. Evicts a tenth more than it must, so that the folder is seldom listed.
  std::uint64_t evict_to(std::uint64_t limit, const std::stop_token& stop) const {
    std::vector<Stored> all = list(stop);
    std::uint64_t used = 0;
    for (const Stored& stored : all) used += stored.bytes;
    if (used <= limit) return used;
    std::ranges::sort(all, {}, &Stored::used);
    for (const Stored& stored : all) {
      if (used <= limit - limit / 10) break;
      check_not_stopped(stop);
      if (unlink(stored.path.c_str()) != 0 && errno != ENOENT) fail_on(stored.path, "delete it");
      used -= stored.bytes;
    }
    return used;
  }

  std::vector<Stored> list(const std::stop_token& stop) const {
    std::vector<Stored> all;
    std::error_code error;
    for (fs::directory_iterator at(folder_, error), end; !error && at != end; at.increment(error)) {
      check_not_stopped(stop);
      const fs::path& path = at->path();
      if (path.extension() != value_suffix || !valid_name(path.stem().native())) continue;
      std::error_code gone;
      const auto bytes = static_cast<std::size_t>(at->file_size(gone));
      if (!gone) all.push_back({at->last_write_time(gone), round_up(bytes + 1, disk_block), path});
    }
    if (error) fail_on(folder_, "list it", error.value());
    return all;
  }

  // Not synced: what a power cut damages fails its checksum. The temporary name is always the
  // same, so killed writers leave one such file between them.
  void place(const fs::path& path, std::span<const std::byte> value) const {
    const fs::path incoming = folder_ / "drywood-incoming";
    unlink(incoming.c_str());
    const Status status = guard([&] {
      WritableFile(incoming, O_EXCL).write(value);
      if (rename(incoming.c_str(), path.c_str()) != 0) fail_on(path, "write it");
    });
    if (!status) unlink(incoming.c_str());
    unwrap(status);
  }

  const fs::path folder_;
  const std::uint64_t max_bytes_;
};

}  // namespace

Result<std::shared_ptr<KvStore>> make_directory_store(const fs::path& folder,
                                                      const DirectoryStoreOptions& options) {
  return guard([&]() -> std::shared_ptr<KvStore> {
    if (folder.empty()) fail(ErrorCode::invalid_argument, "the store's folder has an empty name");
    if (options.max_bytes < disk_block) {
      fail(ErrorCode::invalid_argument, "the store's size: expected at least {} bytes, found {}",
           disk_block, options.max_bytes);
    }
    make_private_folder(folder);
    return std::make_shared<DirectoryStore>(fs::absolute(folder), options.max_bytes);
  });
}

}  // namespace drywood
