// A store in a folder, with one file for each value. Readers take no lock, because a file appears
// atomically, by a rename. Writers lock the ledger, a file that holds the folder's size limit and
// an upper bound on its present size.
#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "base/checked.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "base/reporter.hpp"
#include "drywood/kv_store.hpp"

namespace drywood {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view value_suffix = ".dwkv";
constexpr std::size_t disk_block = 4096;  // A file counts as a whole number of these.
// A writer holds the lock for milliseconds, unless its process was suspended.
constexpr std::chrono::seconds lock_limit{10};
// The coarsest file systems keep times in steps of this size.
constexpr std::chrono::seconds time_step{2};
constexpr std::uint64_t default_limit = DirectoryStoreOptions().max_bytes;

bool valid_name(std::string_view name) noexcept {
  return !name.empty() && name.size() <= 128 &&
         name.find_first_not_of("0123456789abcdefghijklmnopqrstuvwxyz-") == name.npos;
}

// Pages reveal their prompts, so every folder that this creates is private to its owner.
std::error_code make_private_folders(const fs::path& folder) {
  if (std::error_code ignored; fs::is_directory(folder, ignored)) return {};
  const fs::path target = follow_links(folder.has_filename() ? folder : folder.parent_path());
  if (const fs::path parent = target.parent_path(); parent.has_relative_path()) {
    if (const std::error_code error = make_private_folders(parent)) return error;
  }
  const std::error_code error = os::make_private_folder(target);
  if (std::error_code ignored; fs::is_directory(folder, ignored)) return {};
  return error == std::errc::file_exists ? make_error_code(std::errc::not_a_directory) : error;
}

void make_store_folder(const fs::path& folder) {
  if (const std::error_code error = make_private_folders(folder)) {
    fail(ErrorCode::io, "{}: cannot use it as a folder for KV pages: {}", display(folder),
         error.message());
  }
}

// The ledger file, which is locked while this object lives. Each number in it is followed by its
// complement, so that damage is detected.
class Ledger {
 public:
  enum Field : std::uint8_t { used = 0, limit = 16 };  // Their offsets.

  Ledger(const fs::path& folder, const std::stop_token& stop) : path_(folder / "drywood-ledger") {
    const std::error_code refusal =
        file_.open(path_, os::File::Mode::create_or_keep, os::Readers::owner);
    if (refusal == std::errc::permission_denied) {
      fail(ErrorCode::io,
           "{}: this user may not write to it. Use another folder, use this one read-only, or have "
           "its owner share it with a group",
           display(path_));
    }
    check_file(refusal, "create it", path_);
    file_.share_as(folder);
    const auto deadline = std::chrono::steady_clock::now() + lock_limit;
    while (const std::error_code error = file_.try_lock()) {
      if (error != std::errc::operation_would_block) check_file(error, "lock it", path_);
      throw_if_cancelled(stop);
      if (std::chrono::steady_clock::now() > deadline) {
        fail(ErrorCode::busy, "{}: another process keeps it locked", display(path_));
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }
  Ledger(const Ledger&) = delete;
  Ledger& operator=(const Ledger&) = delete;
  // Unlock explicitly, or a child that the host has forked would keep the lock.
  ~Ledger() { file_.unlock(); }

  std::optional<std::uint64_t> read(Field field) const noexcept {
    std::array<std::uint64_t, 2> pair{};
    std::span<std::byte> bytes = std::as_writable_bytes(std::span(pair));
    if (file_.read(field, bytes) || bytes.size() < sizeof pair || pair[0] != ~pair[1]) return {};
    return pair[0];
  }

  void write(Field field, std::uint64_t bytes) const {
    const std::array pair{bytes, ~bytes};
    check_file(file_.write(field, std::as_bytes(std::span(pair))), "write it", path_);
  }

  /// The time by the clock that dates the folder's files. On a network disk that is not this
  /// machine's clock.
  fs::file_time_type now() const {
    os::touch(path_);
    std::error_code error;
    const fs::file_time_type time = fs::last_write_time(path_, error);
    check_file(error, "read it", path_);
    return time;
  }

 private:
  fs::path path_;
  os::File file_;
};

class DirectoryStore final : public KvStore {
 public:
  DirectoryStore(fs::path folder, const DirectoryStoreOptions& options)
      : folder_(std::move(folder)) {
    if (options.max_bytes == default_limit && !options.force_limit) return;
    limit_ = options.max_bytes;
    limit_is_new_ = true;
    // A folder that cannot be written can still be read, and `put` tries this again.
    static_cast<void>(guard([&] { settle_limit(Ledger(folder_, {}), {}); }));
  }

  std::string description() const override { return display(folder_); }

  Status find(std::span<const std::string_view> names, std::span<bool> found,
              const std::stop_token& stop) override {
    return guard([&] {
      for (std::size_t i = 0; i < std::min(names.size(), found.size()); ++i) {
        throw_if_cancelled(stop);
        found[i] = use(path_of(names[i])).has_value();
      }
    });
  }

  Status get(std::span<const std::string_view> names, std::size_t max_bytes,
             const Receiver& receive, const std::stop_token& stop) override {
    return guard([&] {
      for (std::size_t i = 0; i < names.size(); ++i) {
        throw_if_cancelled(stop);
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
      make_store_folder(folder_);  // Somebody may have cleared the cache.
      const Ledger ledger(folder_, stop);
      if (!swept_.exchange(true)) remove_abandoned_files(folder_);
      settle_limit(ledger, stop);
      for (const Entry& entry : entries) {
        throw_if_cancelled(stop);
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

  // Returns the value's size if it exists, and sets its modification time to now, which eviction
  // reads as the time of last use.
  static std::optional<std::uint64_t> use(const fs::path& path) noexcept {
    os::FileStatus status;
    if (os::entry_status(path, status) || !status.regular) return std::nullopt;
    os::touch(path);
    return status.size;
  }

  static std::uint64_t size_of(std::span<const Stored> all) noexcept {
    std::uint64_t bytes = 0;
    for (const Stored& stored : all) bytes += stored.bytes;
    return bytes;
  }

  // Makes `limit_` and the ledger agree. The limit that was given last holds for every process.
  void settle_limit(const Ledger& ledger, const std::stop_token& stop) {
    if (const auto recorded = ledger.read(Ledger::limit); recorded && !limit_is_new_) {
      limit_ = *recorded;
      return;
    }
    if (limit_ == 0) {
      // The default limit is never recorded. A folder that is larger than the default must have
      // been given an unknown limit, by a writer that keeps no record or before the ledger was
      // damaged.
      if (ledger.read(Ledger::used).value_or(UINT64_MAX) <= default_limit) return;
      const std::uint64_t used = size_of(list(stop));
      if (used <= default_limit) return;
      limit_ = used + default_limit;
    }
    ledger.write(Ledger::limit, limit_);
    limit_is_new_ = false;
  }

  // The ledger is raised before the files are written, so that a killed process leaves it too high,
  // never too low.
  void claim(const Ledger& ledger, std::uint64_t bytes, const std::stop_token& stop) const {
    const std::uint64_t limit = limit_ != 0 ? limit_.load() : default_limit;
    if (bytes > limit) {
      fail(ErrorCode::limit_exceeded,
           "{}: a value takes {} bytes, but the store may hold only {}. Give it a larger size",
           description(), bytes, limit);
    }
    std::optional<std::uint64_t> used = ledger.read(Ledger::used);
    if (!used || *used > limit - bytes) used = evict_to(ledger, limit - bytes, stop);
    ledger.write(Ledger::used, *used + bytes);
  }

  // Evicts the least recently used values and returns the folder's real size. It evicts a tenth
  // more than needed, so that the folder is seldom listed.
  std::uint64_t evict_to(const Ledger& ledger, std::uint64_t limit,
                         const std::stop_token& stop) const {
    std::vector<Stored> all = list(stop);
    std::uint64_t used = size_of(all);
    if (used <= limit) return used;
    // A file that is dated in the future has not been used since the clock was set back, so it is
    // evicted first.
    const fs::file_time_type now = ledger.now() + time_step;
    std::ranges::sort(all, {},
                      [&](const Stored& one) { return std::pair(one.used <= now, one.used); });
    for (const Stored& stored : all) {
      if (used <= limit - limit / 10) break;
      throw_if_cancelled(stop);
      const std::error_code error = os::remove_file(stored.path);
      if (error != std::errc::no_such_file_or_directory) {
        check_file(error, "delete it", stored.path);
      }
      used -= stored.bytes;
    }
    return used;
  }

  std::vector<Stored> list(const std::stop_token& stop) const {
    std::vector<fs::path> entries;
    check_file(os::list_folder(folder_, entries), "list it", folder_);
    std::vector<Stored> all;
    for (const fs::path& path : entries) {
      throw_if_cancelled(stop);
      if (path.extension() != value_suffix || !valid_name(utf8_of(path.stem()))) continue;
      std::error_code gone;
      const auto bytes = static_cast<std::size_t>(fs::file_size(path, gone));
      if (gone) continue;
      all.push_back({fs::last_write_time(path, gone), round_up(bytes + 1, disk_block), path});
    }
    return all;
  }

  // The file is not synced, since a value that a power cut damages fails its checksum. The
  // temporary name is always the same, so the next writer removes what a killed one left. A link
  // under a value's name is replaced, because following it would let one user of a shared folder
  // overwrite another's files.
  void place(const fs::path& path, std::span<const std::byte> value) const {
    const fs::path incoming = folder_ / "drywood-incoming";
    os::remove_file(incoming);
    os::File file;
    std::error_code error = file.open(incoming, os::File::Mode::create_new, os::Readers::owner);
    if (!error) file.share_as(folder_);
    if (!error) error = file.copy_permissions(path);
    if (!error) error = file.write(0, value);
    if (!error) error = file.close();
    if (!error) error = os::rename_file(incoming, path);
    if (error) os::remove_file(incoming);
    check_file(error, "write it", path);
  }

  const fs::path folder_;
  // These change only under the ledger's lock.
  std::atomic<std::uint64_t> limit_{0};  // 0 while the folder has none.
  // The host gave the limit, and the ledger does not have it yet.
  std::atomic<bool> limit_is_new_{false};
  std::atomic<bool> swept_{false};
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
    make_store_folder(folder);
    return std::make_shared<DirectoryStore>(fs::absolute(folder), options);
  });
}

}  // namespace drywood
