// How many threads the library starts, and how they treat the host's.
#include <sched.h>
#include <sys/resource.h>

#include <atomic>

#include "drywood/router.hpp"
#include "engine/fixture.hpp"
#include "host/process.hpp"
#include "os/process.hpp"
#include "support/files.hpp"
#include "support/latch.hpp"

namespace drywood::test {
namespace {

std::vector<int> threads_since(const std::vector<int>& before) {
  std::vector<int> added;
  std::ranges::set_difference(own_entries("task"), before, std::back_inserter(added));
  return added;
}

TEST_CASE("the default thread count obeys affinity") {
  std::size_t count = 0;
  std::size_t started = 1;
  std::thread([&] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    count = default_threads();
    const std::vector<int> before = own_entries("task");
    if (const auto backend = make_backend()) started = threads_since(before).size();
  }).join();
  CHECK(count == 1);
  CHECK(started == 0);
}

TEST_CASE("requests that wait for a local engine take no thread of the router") {
  const auto backend = std::make_shared<HookedBackend>();
  Latch release(1);
  backend->before_step = [&] {
    release.wait();
    return Status();
  };
  const Engine engine = make_engine({.backend = backend});
  Router router = unwrap(Router::create({.endpoints = {{.model = "m", .engine = engine}}}));
  const std::vector<int> before = own_entries("task");
  std::vector<Reply> replies;
  replies.reserve(50);
  for (std::uint64_t seed = 0; seed < 50; ++seed) {
    replies.push_back(router.submit(ask("Hello", sampled(3, seed))));
  }
  CHECK(engine.stats().submitted == 50);
  CHECK(threads_since(before).empty());
  release.count_down();
  require_same(replies.back().wait(), solo(ask("Hello", sampled(3, 49))));
}

TEST_CASE("the CPU quota is the least of the process's control groups") {
  const TempDir root;
  const auto write = [&](const char* name, const char* content) {
    std::filesystem::create_directories((root / name).parent_path());
    write_file(root / name, content);
  };
  const auto quota = [&] { return os::cpu_quota(root.path()).value_or(-1); };
  CHECK(quota() == -1);

  SECTION("in the unified hierarchy") {
    write("proc/self/cgroup", "0::/system.slice/game.service\n");
    write("sys/fs/cgroup/system.slice/game.service/cpu.max", "max 100000\n");
    CHECK(quota() == -1);
    write("sys/fs/cgroup/system.slice/game.service/cpu.max", "250000 100000\n");
    CHECK(quota() == 2.5);
    write("sys/fs/cgroup/system.slice/cpu.max", "50000 100000\n");
    CHECK(quota() == 0.5);
  }
  SECTION("in a container that sees its own group as the top one") {
    write("proc/self/cgroup", "0::/\n");
    write("sys/fs/cgroup/cpu.max", "200000 100000\n");
    CHECK(quota() == 2);
  }
  SECTION("in the older hierarchies") {
    write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/1f\n");
    write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    CHECK(quota() == -1);
    write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "300000\n");
    CHECK(quota() == 3);
  }
}

TEST_CASE("low priority applies to the threads that compute, and not to the host's") {
  const bool low = GENERATE(false, true);
  const int own = getpriority(PRIO_PROCESS, 0);
  const Model& model = shared_model();
  std::thread([] {}).join();  // A sanitizer may start a thread of its own with the first.
  const std::vector<int> before = own_entries("task");
  Engine engine = unwrap(Engine::create(model, {.threads = 3, .low_priority = low}));
  unwrap(engine.submit(ask("Hello", sampled(4))).wait().status);

  const auto lowered = [&] {
    return std::ranges::count_if(threads_since(before), [&](int thread) {
      return getpriority(PRIO_PROCESS, static_cast<id_t>(thread)) > own;
    });
  };
  const int expected = low && own < 10 ? 3 : 0;
  for (int tries = 0; tries < 10'000 && lowered() < expected; ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));  // A worker may not have run yet.
  }
  CHECK(lowered() == expected);
  CHECK(getpriority(PRIO_PROCESS, 0) == own);
}

TEST_CASE("with the host's executor and steps, an engine starts no thread") {
  struct InTurn final : Executor {
    std::size_t concurrency() const noexcept override { return 3; }
    void run(std::size_t copies, Job job, void* context) noexcept override {
      ++calls;
      while (copies-- > 0) job(context);
    }
    std::size_t calls = 0;
  };
  const Request request = ask(std::string(300, 'a'), sampled(4));
  const Completion expected = solo(request);
  const std::vector<int> before = own_entries("task");
  const auto executor = std::make_shared<InTurn>();
  Engine engine = make_engine({.executor = executor, .own_thread = false});
  require_same(engine.submit(request).wait(), expected);
  CHECK(executor->calls > 0);
  CHECK(threads_since(before).empty());
}

}  // namespace
}  // namespace drywood::test
