// Permissions, symbolic links and leftovers of the files that the library writes.
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "base/file.hpp"
#include "support/files.hpp"
#include "support/test.hpp"
#include "support/umask.hpp"

namespace drywood::test {
namespace {

namespace fs = std::filesystem;

void write_atomically(const fs::path& path, std::string_view text,
                      os::Readers readers = os::Readers::usual) {
  AtomicFile file(path, text.size(), readers);
  file.write(0, text_bytes(text));
  file.commit();
}

TEST_CASE("a new file follows the umask, or is private from its first byte") {
  const TempDir dir;
  const Umask mask(022);
  const AtomicFile unfinished(dir / "private", 1, os::Readers::owner);
  CHECK(mode_of(entries_of(dir.path()).at(0)) == 0600);
  write_atomically(dir / "private", "text", os::Readers::owner);
  CHECK(mode_of(dir / "private") == 0600);
  write_atomically(dir / "usual", "text");
  CHECK(mode_of(dir / "usual") == 0644);
}

TEST_CASE("a file that is replaced keeps its mode and its owner") {
  const TempDir dir;
  const Umask mask(022);
  const fs::path path = dir / "out";
  const unsigned mode = GENERATE(0600U, 0640U, 0666U, 0444U);
  write_file(path, "old");
  REQUIRE(chmod(path.c_str(), mode) == 0);
  const bool given_away = chown(path.c_str(), 1234, 5678) == 0;

  AtomicFile file(path, 3, GENERATE(os::Readers::usual, os::Readers::owner));
  CHECK(mode_of(entries_of(dir.path(), ".drywood-").at(0)) == 0600);
  file.write(0, text_bytes("new"));
  file.commit();
  CHECK(read_file(path) == "new");
  CHECK(mode_of(path) == mode);
  struct stat status {};
  REQUIRE(stat(path.c_str(), &status) == 0);
  CHECK(status.st_uid == (given_away ? 1234 : geteuid()));
  CHECK((status.st_gid == 5678) == given_away);
}

TEST_CASE("a file is written through its links, also where they lead to nothing yet") {
  const TempDir dir;
  fs::create_directories(dir / "disk/deep");
  fs::create_symlink("disk/deep/second", dir / "first");
  fs::create_symlink("../target", dir / "disk/deep/second");
  for (const char* text : {"made", "replaced"}) {
    write_atomically(dir / "first", text);
    CHECK(read_file(dir / "disk/target") == text);
    CHECK((fs::is_symlink(dir / "first") && fs::is_symlink(dir / "disk/deep/second")));
  }
  const auto write_to = [&](const char* target) {
    fs::remove(dir / "link");
    fs::create_symlink(target, dir / "link");
    return guard([&] { write_atomically(dir / "link", "text"); });
  };
  require_error(write_to("link"), ErrorCode::io, "link");
  require_error(write_to("disk"), ErrorCode::invalid_argument, "regular file");
  require_error(write_to("absent/target"), ErrorCode::not_found, "link");
}

TEST_CASE("a writer removes what killed ones left, and nothing of live ones or of others") {
  const TempDir dir;
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    const AtomicFile file(dir / "theirs", 10);
    const ScratchPath scratch(dir / "theirs");
    write_atomically(scratch.path(), "trial");
    raise(SIGSTOP);
    _exit(1);
  }
  waitpid(child, nullptr, WUNTRACED);
  write_atomically(dir / "ours", "text");
  CHECK(entries_of(dir.path(), ".drywood-").size() == 3);
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);

  for (const char* name : {"film.partial", ".drywood-notes.partial", ".drywood-1-2.txt"}) {
    write_file(dir / name, "foreign");
  }
  write_atomically(dir / "ours", "text");
  CHECK(entries_of(dir.path()).size() == 4);
  CHECK(entries_of(dir.path(), ".drywood-").size() == 2);
}

TEST_CASE("writers in one folder never take each other's files for abandoned") {
  const TempDir dir;
  std::array<Status, 3> outcomes;
  {
    std::vector<std::jthread> writers;
    writers.reserve(outcomes.size());
    for (Status& outcome : outcomes) {
      writers.emplace_back([&] {
        outcome = guard([&] {
          for (int i = 0; i < 500; ++i) {
            PartialFile partial(dir / "out", 0, os::Readers::owner);
            check_file(partial.file().check_name(partial.path()), "find it", partial.path());
            check_file(partial.rename(dir / "out"), "rename it", partial.path());
          }
        });
      });
    }
  }
  for (const Status& outcome : outcomes) unwrap(outcome);
  CHECK(entries_of(dir.path()).size() == 1);
}

}  // namespace
}  // namespace drywood::test
