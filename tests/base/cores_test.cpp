// The default thread count, on mock sysfs trees with the layouts of real machines.
#include "os/cores.hpp"

#include <numeric>

#include "drywood/host.hpp"
#include "os/process.hpp"
#include "support/test.hpp"

namespace drywood::test {
namespace {

class Sysfs {
 public:
  /// Adds cores whose two threads have neighbouring numbers, as on Intel's hybrid CPUs.
  Sysfs& paired(std::size_t cores) {
    for (std::size_t cpu = cpus_; cpu < cpus_ + 2 * cores; ++cpu) {
      set(cpu, siblings, format_text("{}-{}", cpu / 2 * 2, cpu / 2 * 2 + 1));
    }
    cpus_ += 2 * cores;
    return *this;
  }

  /// Makes a machine that numbers the first threads of all its cores first.
  Sysfs& spread(std::size_t cores) {
    for (cpus_ = 0; cpus_ < 2 * cores; ++cpus_) {
      set(cpus_, siblings, format_text("{},{}", cpus_ % cores, cpus_ % cores + cores));
    }
    return *this;
  }

  Sysfs& single(std::size_t cores, unsigned capacity) {
    for (; cores > 0; --cores, ++cpus_) {
      set(cpus_, siblings, std::to_string(cpus_));
      set(cpus_, "cpu_capacity", std::to_string(capacity));
    }
    return *this;
  }

  /// Adds Intel's efficiency cores, and then those that have no L3 cache.
  Sysfs& atoms(std::size_t cached, std::size_t uncached = 0) {
    const std::size_t first = cpus_;
    single(cached + uncached, 1024);
    for (std::size_t i = 0; i < cached; ++i) set(first + i, "cache/index3/size", "12288K");
    put("sys/devices/cpu_atom/cpus", format_text("{}-{}", first, cpus_ - 1));
    return *this;
  }

  Sysfs& set(std::size_t cpu, std::string_view name, const std::string& text) {
    put(format_text("sys/devices/system/cpu/cpu{}/{}", cpu, name), text);
    return *this;
  }

  std::size_t threads(const std::vector<std::size_t>& allowed) const {
    return os::useful_cores(os::linux_core_speeds(allowed, root_.path()));
  }

  std::size_t threads() const {
    std::vector<std::size_t> all(cpus_);
    std::iota(all.begin(), all.end(), std::size_t{0});
    return threads(all);
  }

  static constexpr std::string_view siblings = "topology/thread_siblings_list";

 private:
  void put(const std::string& name, const std::string& text) {
    std::filesystem::create_directories((root_ / name).parent_path());
    write_file(root_ / name, text + '\n');
  }

  TempDir root_;
  std::size_t cpus_ = 0;
};

TEST_CASE("a core gets one thread, however many it has") {
  Sysfs ryzen;
  CHECK(ryzen.spread(8).threads() == 8);
  CHECK(ryzen.threads({0, 8}) == 1);
  CHECK(ryzen.threads({8, 9, 10}) == 3);
  CHECK(ryzen.threads({0, 1, 8, 9, 15}) == 3);
  CHECK(Sysfs().paired(2).threads() == 2);

  // On a Ryzen AI 9 HX 370, eight of the cores are compact.
  Sysfs compact;
  compact.spread(12);
  for (std::size_t cpu = 0; cpu < 24; ++cpu) {
    compact.set(cpu, "cpu_capacity", cpu % 12 < 4 ? "1024" : "620");
  }
  CHECK(compact.threads() == 12);
}

TEST_CASE("Intel's efficiency cores count only beside few performance cores") {
  CHECK(Sysfs().paired(8).atoms(16).threads() == 8);          // Core i9-13900K
  CHECK(Sysfs().paired(4).atoms(8).threads() == 4);           // Core i7-1260P
  CHECK(Sysfs().single(4, 1024).atoms(0, 4).threads() == 4);  // Core Ultra 7 258V
  CHECK(Sysfs().paired(2).atoms(8).threads() == 10);          // Core i7-1255U
  CHECK(Sysfs().paired(2).atoms(8, 2).threads() == 10);       // Core Ultra 7 155U
  CHECK(Sysfs().single(4, 1024).threads() == 4);              // N100, which is not hybrid
  CHECK(Sysfs().paired(8).atoms(8).threads({16, 17, 18, 19, 20, 21}) == 6);
}

TEST_CASE("so do Arm's little cores") {
  CHECK(Sysfs().single(4, 1024).threads() == 4);                                // Raspberry Pi 5
  CHECK(Sysfs().single(4, 414).single(4, 1024).threads() == 4);                 // RK3588
  CHECK(Sysfs().single(4, 381).single(2, 1024).threads() == 6);                 // RK3399
  CHECK(Sysfs().single(4, 325).single(3, 870).single(1, 1024).threads() == 4);  // Snapdragon 888
  CHECK(Sysfs().single(2, 379).single(5, 900).single(1, 1024).threads() == 6);  // 8 Gen 3
  CHECK(Sysfs().single(4, 160).single(2, 498).single(2, 1024).threads() == 4);  // Tensor
  CHECK(Sysfs().single(2, 300).single(2, 1024).threads() == 2);
}

TEST_CASE("a CPU that sysfs does not describe is a whole core") {
  Sysfs sysfs;
  CHECK(sysfs.threads({0, 1, 5}) == 3);
  const std::string text = GENERATE("", "x", "-", "0-", "7-2", ",,", "99999999999999999999999");
  sysfs.set(0, Sysfs::siblings, text).set(1, "cpu_capacity", "unknown");
  CHECK(sysfs.threads({0, 1, 5}) == 3);
}

TEST_CASE("this machine has cores, and no more than it has CPUs") {
  const std::size_t cores = os::core_speeds().size();
  CHECK((1 <= cores && cores <= os::allowed_cpus()));
  CHECK((1 <= default_threads() && default_threads() <= cores));
}

}  // namespace
}  // namespace drywood::test
