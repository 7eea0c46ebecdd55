// For Linux, macOS and other POSIX systems.
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <string>
#include <thread>

#if defined(__linux__)
#include <sched.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#elif defined(__APPLE__)
#include <pthread/qos.h>
#include <sys/sysctl.h>
#endif

#include "os/cores.hpp"
#include "os/file.hpp"
#include "os/process.hpp"

namespace drywood::os {

std::size_t page_size() noexcept { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

std::byte* reserve_pages(std::size_t size) noexcept {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS;
#ifdef MAP_NORESERVE
  flags |= MAP_NORESERVE;
#endif
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, -1, 0);
  return start == MAP_FAILED ? nullptr : static_cast<std::byte*>(start);
}

void free_pages(std::byte* start, std::size_t size) noexcept { munmap(start, size); }

void discard_pages(std::byte* start, std::size_t size) noexcept {
  madvise(start, size, MADV_DONTNEED);
}

void forbid_pages(std::byte* start, std::size_t size) noexcept { mprotect(start, size, PROT_NONE); }

void prefer_huge_pages([[maybe_unused]] std::byte* start,
                       [[maybe_unused]] std::size_t size) noexcept {
#ifdef MADV_HUGEPAGE
  madvise(start, size, MADV_HUGEPAGE);
#endif
}

std::size_t physical_memory() noexcept {
  const auto pages = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES));
  return pages > SIZE_MAX / page_size() ? SIZE_MAX : pages * page_size();
}

std::size_t reservable_memory() {
  // Linux counts pages here: the first number is the address space, and the sixth is the data.
  std::array<char, 256> room{};
  std::string_view text = read_short_file("/proc/self/statm", room);
  std::array<std::size_t, 6> used{};
  for (std::size_t& pages : used) {
    const char* end = std::from_chars(text.data(), text.data() + text.size(), pages).ptr;
    text.remove_prefix(std::min(static_cast<std::size_t>(end - text.data()) + 1, text.size()));
  }
  const auto left = [](auto resource, std::size_t pages) -> std::size_t {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return SIZE_MAX;
    const auto most = static_cast<std::size_t>(std::min<rlim_t>(limit.rlim_cur, SIZE_MAX));
    return most - std::min(most, pages * page_size());
  };
  // A 32-bit process runs out of addresses without any limit.
  constexpr std::size_t addressable = sizeof(void*) < 8 ? std::size_t{1} << 30 : SIZE_MAX;
  return std::min({left(RLIMIT_AS, used[0]), left(RLIMIT_DATA, used[5]), addressable});
}

std::uint64_t process_id() noexcept { return static_cast<std::uint64_t>(getpid()); }

std::size_t allowed_cpus() noexcept {
#ifdef __linux__
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    return static_cast<std::size_t>(std::max(1, CPU_COUNT(&allowed)));
  }
#endif
  return std::max(1U, std::thread::hardware_concurrency());
}

std::vector<unsigned> core_speeds() {
#if defined(__linux__)
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) != 0) return {};
  std::vector<std::size_t> allowed;
  for (std::size_t cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) allowed.push_back(cpu);
  }
  return linux_core_speeds(allowed);
#elif defined(__APPLE__)
  const auto read = [](const std::string& name, auto& value) {
    std::size_t size = sizeof value;
    return sysctlbyname(name.c_str(), &value, &size, nullptr, 0) == 0;
  };
  std::vector<unsigned> speeds;
  unsigned cores = 0;
  for (std::string level = "hw.perflevel0"; read(level + ".physicalcpu", cores); ++level.back()) {
    std::array<char, 64> name{};
    const bool slow = read(level + ".name", name) && std::string_view(name.data()) == "Efficiency";
    speeds.insert(speeds.end(), cores, slow ? full_core_speed / 3 : full_core_speed);
  }
  if (speeds.empty() && read("hw.physicalcpu", cores)) speeds.assign(cores, full_core_speed);
  return speeds;
#else
  return {};
#endif
}

void keep_to_cpu([[maybe_unused]] std::size_t index) noexcept {
#ifdef __linux__
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) != 0) return;
  for (std::size_t cpu = 0, seen = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set) && seen++ != index) CPU_CLR(cpu, &set);
  }
  sched_setaffinity(0, sizeof set, &set);
#endif
}

void lower_thread_priority() noexcept {
#if defined(__linux__)
  // On Linux, niceness is per thread. A value of 10 gets about a tenth of a contested CPU.
  setpriority(PRIO_PROCESS, 0, std::max(getpriority(PRIO_PROCESS, 0), 10));
#elif defined(__APPLE__)
  pthread_set_qos_class_self_np(QOS_CLASS_UTILITY, 0);
#endif
}

int move_to_other_core() noexcept {
#ifdef __linux__
  cpu_set_t allowed;
  const int current = sched_getcpu();
  if (current < 0 || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return -1;
  cpu_set_t others = allowed;
  CPU_CLR(current, &others);
  if (CPU_COUNT(&others) == 0 || sched_setaffinity(0, sizeof others, &others) != 0) return -1;
  const int reached = sched_getcpu();
  sched_setaffinity(0, sizeof allowed, &allowed);
  return reached;
#else
  return -1;
#endif
}

#ifdef __APPLE__
[[maybe_unused]] static bool has_feature(const char* name) noexcept {
  int present = 0;
  std::size_t size = sizeof present;
  return sysctlbyname(name, &present, &size, nullptr, 0) == 0 && present != 0;
}
#endif

bool has_arm_dot_product() noexcept {
#if defined(__ARM_FEATURE_DOTPROD)
  return true;
#elif defined(__aarch64__) && defined(__linux__)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#elif defined(__APPLE__)
  return has_feature("hw.optional.arm.FEAT_DotProd");
#else
  return false;
#endif
}

bool has_arm_i8mm() noexcept {
#if defined(__aarch64__) && defined(__linux__)
  return (getauxval(AT_HWCAP2) >> 13 & 1) != 0;  // HWCAP2_I8MM, which older headers lack.
#elif defined(__APPLE__)
  return has_feature("hw.optional.arm.FEAT_I8MM");
#else
  return false;
#endif
}

#if defined(__x86_64__) && defined(__linux__)

// ARCH_GET_XCOMP_PERM, ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA, which older headers lack.
constexpr long get_permissions = 0x1022;
constexpr long request_permission = 0x1023;
constexpr long tile_data = 18;

bool has_amx_permission() noexcept {
  std::uint64_t permitted = 0;
  return syscall(SYS_arch_prctl, get_permissions, &permitted) == 0 &&
         (permitted >> tile_data & 1) != 0;
}

void request_amx_permission() noexcept { syscall(SYS_arch_prctl, request_permission, tile_data); }

#else

bool has_amx_permission() noexcept { return false; }
void request_amx_permission() noexcept {}

#endif

std::optional<std::tm> local_time(std::time_t time) noexcept {
  std::tm local{};
  if (localtime_r(&time, &local) == nullptr) return std::nullopt;
  return local;
}

}  // namespace drywood::os
