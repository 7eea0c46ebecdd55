// One file for each value. Readers take no lock: a file appears whole, by a rename. Writers take
// turns under a lock on the ledger, a file that holds a bound on the size of all values.
#include <algorithm>
#include <array>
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
    fail(ErrorCode::io, "{}: cannot use it as a folder for KV pages: {}", display(folder),
         (error ? error : make_error_code(std::errc::not_a_directory)).message());
  }
}

// It holds the number and its complement, so that damage shows. Locked while this lives.
class Ledger {
 public:
  Ledger(const fs::path& folder, const std::stop_token& stop) : path_(folder / "drywood-ledger") {
    check_file(file_.open(path_, os::File::Mode::create_or_keep), "create it", path_);
    const auto deadline = std::chrono::steady_clock::now() + lock_limit;
    while (const std::error_code error = file_.try_lock()) {
      if (error != std::errc::operation_would_block) check_file(error, "lock it", path_);
      check_not_stopped(stop);
      if (std::chrono::steady_clock::now() > deadline) {
        fail(ErrorCode::busy, "{}: another process keeps it locked", display(path_));
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }
  Ledger(const Ledger&) = delete;
  Ledger& operator=(const Ledger&) = delete;
  ~Ledger() { file_.unlock(); }  // A child that the host has forked would keep the lock.

  std::optional<std::uint64_t> read() const noexcept {
    std::array<std::uint64_t, 2> pair{};
    std::span<std::byte> bytes = std::as_writable_bytes(std::span(pair));
    if (file_.read(0, bytes) || bytes.size() < sizeof pair || pair[0] != ~pair[1]) return {};
    return pair[0];
  }

  void write(std::uint64_t bytes) const {
    const std::array pair{bytes, ~bytes};
    check_file(file_.write(0, std::as_bytes(std::span(pair))), "write it", path_);
  }

 private:
  fs::path path_;
  os::File file_;
};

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
      const Ledger ledger(folder_, stop);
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
    os::FileStatus status;
    if (os::entry_status(path, status) || !status.regular) return std::nullopt;
    os::touch(path);
    return status.size;
  }

  // The ledger grows before the folder does, so that a kill leaves it too high, never too low.
  void claim(const Ledger& ledger, std::uint64_t bytes, const std::stop_token& stop) const {
    if (bytes > max_bytes_) {
      fail(ErrorCode::limit_exceeded, "{}: a value takes {} bytes, but the store may hold only {}",
           description(), bytes, max_bytes_);
    }
    std::optional<std::uint64_t> used = ledger.read();
    if (!used || *used > max_bytes_ - bytes) used = evict_to(max_bytes_ - bytes, stop);
    ledger.write(*used + bytes);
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
      check_not_stopped(stop);
      if (path.extension() != value_suffix || !valid_name(utf8_of(path.stem()))) continue;
      std::error_code gone;
      const auto bytes = static_cast<std::size_t>(fs::file_size(path, gone));
      if (gone) continue;
      all.push_back({fs::last_write_time(path, gone), round_up(bytes + 1, disk_block), path});
    }
    return all;
  }

  // Not synced: what a power cut damages fails its checksum. The temporary name is always the
  // same, so killed writers leave one such file between them.
  void place(const fs::path& path, std::span<const std::byte> value) const {
    const fs::path incoming = folder_ / "drywood-incoming";
    os::remove_file(incoming);
    os::File file;
    std::error_code error = file.open(incoming, os::File::Mode::create_new);
    if (!error) error = file.write(0, value);
    if (!error) error = file.close();
    if (!error) error = os::rename_file(incoming, path);
    if (error) os::remove_file(incoming);
    check_file(error, "write it", path);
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
