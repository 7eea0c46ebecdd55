// The library in a child of fork(), and under the limits that a process or its group may have.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>

#include "drywood/chat.hpp"
#include "drywood/router.hpp"
#include "drywood/runner.hpp"
#include "engine/fixture.hpp"
#include "kv/sequence_memory.hpp"
#include "os/process.hpp"
#include "support/files.hpp"

namespace drywood::test {
namespace {

/// The child's wait status, which is 0 if `body` returns true. A child that hangs is ended.
template <class Body>
int in_child(const Body& body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    _exit(body() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

template <class Outcome>
bool unavailable(const Outcome& outcome) {
  return !outcome && outcome.error().code == ErrorCode::unavailable;
}

TEST_CASE("a child of fork() gets errors from what it inherited, and can destroy it") {
  std::optional engine = make_engine({.threads = 2});
  std::optional router = unwrap(Router::create({.endpoints = {{.model = "m", .engine = engine}}}));
  std::optional<Chat> chat(*engine);
  const Request request = ask("Hello", sampled(3));
  std::optional finished = engine->submit(request);
  const Completion expected = finished->wait();
  // Its callback keeps it unfinished until the parent lets it go on.
  std::atomic<bool> may_go_on = false;
  Request held = request;
  held.options.on_text = [&](std::string_view) { may_go_on.wait(false); };
  std::optional running = engine->submit(held);

  CHECK(in_child([&] {
          const bool refused =
              unavailable(engine->submit(request).wait().status) &&
              unavailable(router->submit(request).wait().status) &&
              unavailable(chat->send("Hello").wait().status) && unavailable(router->stats()) &&
              unavailable(engine->set_duty(1)) && unavailable(engine->flush(Milliseconds(1))) &&
              !engine->step() && running->next().empty() && running->done() &&
              unavailable(running->wait().status) && finished->wait().text == expected.text;
          running->cancel();
          running.reset();
          finished.reset();
          chat.reset();
          router.reset();
          engine.reset();
          return refused && solo(request).tokens == expected.tokens;
        }) == 0);
  may_go_on = true;
  may_go_on.notify_all();
  require_same(running->wait(), expected);
}

TEST_CASE("a runner still works in a child of fork(), without its threads") {
  std::optional runner =
      unwrap(Runner::create(shared_model(), {.backend = unwrap(make_backend({.threads = 3}))}));
  KvCache cache = unwrap(KvCache::create(shared_model()));
  const auto logits = [&] {
    Sequence sequence = unwrap(cache.sequence());
    const std::vector<Token> tokens(100, 7);
    const ForwardItem item{&sequence, tokens};
    std::vector<float> row(shared_model().info().vocabulary);
    unwrap(runner->forward({&item, 1}, row));
    return row;
  };
  const std::vector<float> expected = logits();
  std::this_thread::sleep_for(std::chrono::milliseconds(20));  // The workers go to sleep.
  CHECK(in_child([&] {
          const bool same = logits() == expected && logits() == expected;
          runner.reset();
          return same;
        }) == 0);
}

std::size_t own_memory(int field) {
  std::ifstream statm("/proc/self/statm");
  std::size_t pages = 0;
  for (int i = 0; i <= field; ++i) statm >> pages;
  return pages * os::page_size();
}

TEST_CASE("the default pages fit the machine and the process's address space", "[large]") {
  // One context of this model takes more than a terabyte.
  const Model model = tiny_model(
      {.layers = 32, .heads = 8, .kv_heads = 8, .head_size = 128, .context = std::size_t{1} << 24});
  CHECK(unwrap(Engine::memory_need(model)).pages < os::physical_memory() / 3 * 2);
  CHECK(in_child([&] {
          const rlim_t most = own_memory(0) + (std::size_t{1} << 30);
          const rlimit limit{most, most};
          setrlimit(RLIMIT_AS, &limit);
          auto engine = Engine::create(model, {.threads = 1, .own_thread = false});
          return engine && engine->submit(ask("Hello", sampled(2))).wait().status &&
                 KvCache::create(model);
        }) == 0);
}

TEST_CASE("trimmed pages go back to the system", "[large]") {
  constexpr std::size_t page_bytes = (1 << 20) + 64;
  kv::PagePool pool(page_bytes, 64);
  kv::SequenceMemory sequence(pool, 64 * kv::page_tokens);
  sequence.reserve(64 * kv::page_tokens, 1);
  std::fill_n(pool.address(0), 64 * page_bytes, std::byte{1});
  const std::size_t full = own_memory(1);
  sequence.roll_back(0);
  pool.trim(8);
  CHECK(own_memory(1) < full - 50 * page_bytes);
  CHECK(pool.available() == 64);
}

TEST_CASE("the memory quota is the least of the process's control groups") {
  const TempDir root;
  const auto write = [&](const char* name, const char* content) {
    std::filesystem::create_directories((root / name).parent_path());
    write_file(root / name, content);
  };
  write("proc/self/cgroup", "0::/a/b\n");
  write("sys/fs/cgroup/a/b/memory.max", "max\n");
  CHECK(os::memory_quota(root.path()) == SIZE_MAX);
  write("sys/fs/cgroup/a/memory.max", "3000\n");
  CHECK(os::memory_quota(root.path()) == 3000);
  write("sys/fs/cgroup/a/b/memory.high", "2000\n");
  CHECK(os::memory_quota(root.path()) == 2000);
  write("proc/self/cgroup", "4:cpu:/x\n3:memory:/docker/1f\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n");
  CHECK(os::memory_quota(root.path()) == 1000);
}

}  // namespace
}  // namespace drywood::test
