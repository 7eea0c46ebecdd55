#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <map>
#include <thread>

#include "base/file.hpp"
#include "drywood/kv_store.hpp"
#include "support/files.hpp"
#include "support/random.hpp"
#include "support/test.hpp"
#include "support/umask.hpp"

using namespace drywood;
using namespace drywood::test;

namespace {

namespace fs = std::filesystem;
using Values = std::map<std::string, std::string>;

Status put(KvStore& store, std::string_view name, std::string_view value,
           const std::stop_token& stop = {}) {
  const KvStore::Entry entry{name, text_bytes(value)};
  return store.put({&entry, 1}, stop);
}

Values get(KvStore& store, const std::vector<std::string_view>& names, std::size_t most = 1 << 20) {
  Values values;
  const auto receive = [&](std::size_t index, std::span<const std::byte> value) {
    values.emplace(names[index], as_text(value));
  };
  unwrap(store.get(names, most, receive, {}));
  return values;
}

std::uintmax_t stored_bytes(const fs::path& folder) {
  std::uintmax_t bytes = 0;
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() == ".dwkv") bytes += entry.file_size();
  }
  return bytes;
}

// Each value is one letter, as many times as that letter says.
std::string checkable(std::size_t letter) {
  return std::string(1000 * (letter + 1), static_cast<char>('a' + letter));
}

// They have holes in place of bytes, so they take no room on the disk.
void add_sparse_values(const fs::path& folder, int gibibytes) {
  for (int i = 0; i < gibibytes; ++i) {
    const fs::path path = folder / format_text("big-{}.dwkv", i);
    write_file(path, "");
    fs::resize_file(path, std::uint64_t{1} << 30);
  }
}

}  // namespace

TEST_CASE("a directory keeps values for another store object") {
  const TempDir dir;
  const auto first = unwrap(make_directory_store(dir / "a/b"));
  CHECK(fs::status(dir / "a/b").permissions() == fs::perms::owner_all);
  unwrap(put(*first, "one", "old"));
  unwrap(put(*first, "one", "new"));
  unwrap(put(*first, "empty", ""));
  unwrap(put(*first, "long-1", "123456"));

  const auto second = unwrap(make_directory_store(dir / "a/b"));
  const std::vector<std::string_view> names{"one", "none", "empty", "long-1"};
  CHECK(get(*second, names, 5) == Values{{"one", "new"}, {"empty", ""}});
  std::array<bool, 4> found{};
  unwrap(second->find(names, found, {}));
  CHECK(found == std::array{true, false, true, true});

  fs::remove_all(dir / "a");
  CHECK(get(*second, names).empty());
  unwrap(put(*second, "one", "again"));
  CHECK(get(*first, names) == Values{{"one", "again"}});
}

TEST_CASE("a directory refuses what it cannot keep") {
  const TempDir dir;
  write_file(dir / "file", "text");
  require_error(make_directory_store(dir / "file"), ErrorCode::io, "folder");
  require_error(make_directory_store(""), ErrorCode::invalid_argument, "empty");
  require_error(make_directory_store(dir / "s", {100}), ErrorCode::invalid_argument, "4096");

  const auto store = unwrap(make_directory_store(dir / "s", {8192}));
  for (const std::string& name : {std::string(), std::string("../file"), std::string(129, 'a')}) {
    require_error(put(*store, name, "x"), ErrorCode::invalid_argument, "expected a name");
  }
  require_error(put(*store, "big", std::string(9000, 'x')), ErrorCode::limit_exceeded, "8192");

  fs::create_symlink(dir / "file", dir / "s/link.dwkv");
  REQUIRE(mkfifo((dir / "s/pipe.dwkv").c_str(), 0600) == 0);
  CHECK(get(*store, {"link", "pipe"}).empty());
}

TEST_CASE("a full directory deletes what was used longest ago, and nothing foreign") {
  const TempDir dir;
  write_file(dir / "notes.txt", std::string(50'000, 'n'));
  const auto store = unwrap(make_directory_store(dir.path(), {std::uint64_t{4} * 4096}));
  const std::vector<std::string_view> names{"a", "b", "c", "d", "e"};
  for (int i = 0; i < 4; ++i) {
    unwrap(put(*store, names[i], "value"));
    fs::last_write_time(dir / (std::string(names[i]) + ".dwkv"),
                        fs::file_time_type::clock::now() - std::chrono::hours(10 - i));
  }
  REQUIRE(get(*store, {"a"}).size() == 1);
  if (GENERATE(false, true)) write_file(dir / "drywood-ledger", std::string(16, '\0'));
  unwrap(put(*store, "e", "value"));
  CHECK(get(*store, names) == Values{{"a", "value"}, {"d", "value"}, {"e", "value"}});
  CHECK(fs::exists(dir / "notes.txt"));
}

TEST_CASE("a store's files and new folders are private, unless the folder is shared with a group") {
  const TempDir dir;
  const Umask mask(GENERATE(0U, 022U, 077U));
  unwrap(make_directory_store(dir / "a/b/"));
  CHECK(mode_of(dir / "a") == 0700);
  CHECK(mode_of(dir / "a/b") == 0700);

  const auto [folder_mode, file_mode] = GENERATE(
      table<unsigned, unsigned>({{0755, 0600}, {0777, 0600}, {02755, 0600}, {02770, 0660}}));
  REQUIRE(chmod((dir / "a/b").c_str(), folder_mode) == 0);
  const auto store = unwrap(make_directory_store(dir / "a/b"));
  unwrap(put(*store, "one", "value"));
  CHECK(mode_of(dir / "a/b/one.dwkv") == file_mode);
  CHECK(mode_of(dir / "a/b/drywood-ledger") == file_mode);

  REQUIRE(chmod((dir / "a/b/one.dwkv").c_str(), 0640) == 0);
  unwrap(put(*store, "one", "again"));
  CHECK(mode_of(dir / "a/b/one.dwkv") == 0640);
}

TEST_CASE("a store's folder may be a link to nothing yet, but a value's link is never followed") {
  const TempDir dir;
  fs::create_symlink("disk/kv", dir / "link");
  const auto store = unwrap(make_directory_store(dir / "link"));
  write_file(dir / "file", "text");
  fs::create_symlink(dir / "file", dir / "disk/kv/one.dwkv");
  write_file(dir / "disk/kv/.drywood-1-0.partial", "abandoned");
  unwrap(put(*store, "one", "value"));
  CHECK(fs::is_symlink(dir / "link"));
  CHECK(read_file(dir / "disk/kv/one.dwkv") == "value");
  CHECK(read_file(dir / "file") == "text");
  CHECK_FALSE(fs::exists(dir / "disk/kv/.drywood-1-0.partial"));
}

TEST_CASE("a folder keeps the last limit that it was given") {
  const TempDir dir;
  const auto first = unwrap(make_directory_store(dir.path(), {100'000}));
  const auto fill = [&](KvStore& store) {
    for (int i = 0; i < 20; ++i) unwrap(put(store, std::to_string(i), std::string(4000, 'x')));
    return stored_bytes(dir.path()) / 4000;
  };
  unwrap(make_directory_store(dir.path(), {40'960}));
  CHECK(fill(*unwrap(make_directory_store(dir.path()))) <= 10);
  CHECK(fill(*first) <= 10);
  unwrap(make_directory_store(dir.path(), {.force_limit = true}));
  CHECK(fill(*first) == 20);
}

TEST_CASE("default options never cut a folder that is larger than the default") {
  const TempDir dir;
  unwrap(put(*unwrap(make_directory_store(dir.path())), "early", ""));
  CHECK(fs::file_size(dir / "drywood-ledger") ==
        16);  // No limit, which a writer of 0.1 would outgrow.
  fs::remove(dir / "drywood-ledger");
  add_sparse_values(dir.path(), 6);
  // Its limit is recorded, or it has the short ledger of release 0.1, or none.
  const int ledger = GENERATE(0, 1, 2);
  if (ledger < 2) unwrap(put(*unwrap(make_directory_store(dir.path(), {20ULL << 30})), "a", ""));
  if (ledger == 1) fs::resize_file(dir / "drywood-ledger", 16);
  for (const char* name : {"b", "c"})
    unwrap(put(*unwrap(make_directory_store(dir.path())), name, ""));
  CHECK(stored_bytes(dir.path()) == 6ULL << 30);

  unwrap(put(*unwrap(make_directory_store(dir.path(), {.force_limit = true})), "d", ""));
  CHECK(stored_bytes(dir.path()) == 3ULL << 30);
}

TEST_CASE("a folder that was never given a limit keeps to the default") {
  const TempDir dir;
  add_sparse_values(dir.path(), 4);
  fs::resize_file(dir / "big-0.dwkv", (1 << 30) - 100'000);
  for (int i = 0; i < 30; ++i)
    unwrap(put(*unwrap(make_directory_store(dir.path())), std::to_string(i), ""));
  CHECK(stored_bytes(dir.path()) <= 3ULL << 30);
}

TEST_CASE("after the clock was set back, new values outlast those from before") {
  const TempDir dir;
  const auto store = unwrap(make_directory_store(dir.path(), {std::uint64_t{4} * 4096}));
  const std::vector<std::string_view> names{"a", "b", "c", "d", "e", "f"};
  for (int i = 0; i < 6; ++i) {
    unwrap(put(*store, names[i], "value"));
    if (i >= 4) continue;
    fs::last_write_time(dir / (std::string(names[i]) + ".dwkv"),
                        fs::file_time_type::clock::now() + std::chrono::hours(10 + i));
  }
  CHECK(get(*store, names) ==
        Values{{"c", "value"}, {"d", "value"}, {"e", "value"}, {"f", "value"}});
}

TEST_CASE("a writer that waits for another process can be stopped, and readers do not wait") {
  const TempDir dir;
  const auto store = unwrap(make_directory_store(dir.path()));
  unwrap(put(*store, "a", "value"));
  const int ledger = open((dir / "drywood-ledger").c_str(), O_RDWR | O_CLOEXEC);
  REQUIRE(flock(ledger, LOCK_EX) == 0);
  Status status;
  {
    const std::jthread writer(
        [&](const std::stop_token& stop) { status = put(*store, "b", "value", stop); });
    CHECK(get(*store, {"a", "b"}) == Values{{"a", "value"}});
  }
  close(ledger);
  require_error(status, ErrorCode::cancelled, "");
}

TEST_CASE("processes that write at once and are killed leave whole values, within the cap") {
  const TempDir dir;
  constexpr std::uint64_t cap = 100'000;
  const auto store = unwrap(make_directory_store(dir.path(), {cap}));
  const std::vector<std::string_view> names{"0", "1", "2", "3", "4", "5", "6", "7", "8", "9"};
  Random random(1);
  for (int round = 0; round < 8; ++round) {
    std::array<pid_t, 3> children{};
    for (pid_t& child : children) {
      Random own(random.below(1000));
      child = fork();
      REQUIRE(child >= 0);
      if (child != 0) continue;
      alarm(60);  // In case the parent fails first.
      while (put(*store, names[own.below(names.size())], checkable(own.below(26)))) continue;
      _exit(1);
    }
    std::size_t torn = 0;
    for (std::size_t left = 50 + random.below(100); left > 0;) {
      for (const auto& [name, value] : get(*store, names)) {
        torn += value.empty() || value != checkable(value[0] - 'a') ? 1 : 0;
        left -= left > 0 ? 1 : 0;
      }
    }
    for (const pid_t child : children) kill(child, SIGKILL);
    for (const pid_t child : children) {
      int status = 0;
      waitpid(child, &status, 0);
      CHECK(WIFSIGNALED(status));
    }
    CHECK(torn == 0);
    CHECK(stored_bytes(dir.path()) <= cap);
  }
  unwrap(put(*store, "last", "value"));
  CHECK_FALSE(fs::exists(dir / "drywood-incoming"));
}
