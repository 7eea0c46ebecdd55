// For Windows, with MinGW's or Microsoft's library.
#include <algorithm>
#include <bit>
#include <thread>

#include "os/cores.hpp"
#include "os/process.hpp"
#include "os/windows.hpp"

namespace drywood::os {

std::size_t page_size() noexcept {
  SYSTEM_INFO system;
  GetSystemInfo(&system);
  return system.dwPageSize;
}

// Unlike on POSIX, the whole size counts against the commit limit at once.
std::byte* reserve_pages(std::size_t size) noexcept {
  return static_cast<std::byte*>(
      VirtualAlloc(nullptr, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE));
}

void free_pages(std::byte* start, std::size_t /*size*/) noexcept {
  VirtualFree(start, 0, MEM_RELEASE);
}

void discard_pages(std::byte* start, std::size_t size) noexcept {
  VirtualAlloc(start, size, MEM_RESET, PAGE_READWRITE);
}

void forbid_pages(std::byte* start, std::size_t size) noexcept {
  DWORD before = 0;
  VirtualProtect(start, size, PAGE_NOACCESS, &before);
}

void prefer_huge_pages(std::byte* /*start*/, std::size_t /*size*/) noexcept {}

std::size_t physical_memory() noexcept {
  MEMORYSTATUSEX status{};
  status.dwLength = sizeof status;
  if (!GlobalMemoryStatusEx(&status)) return SIZE_MAX;
  return static_cast<std::size_t>(std::min<DWORDLONG>(status.ullTotalPhys, SIZE_MAX));
}

std::size_t reservable_memory() {
  MEMORYSTATUSEX status{};
  status.dwLength = sizeof status;
  if (!GlobalMemoryStatusEx(&status)) return SIZE_MAX;
  return static_cast<std::size_t>(std::min(status.ullAvailPageFile, status.ullAvailVirtual));
}

std::uint64_t process_id() noexcept { return GetCurrentProcessId(); }

std::size_t allowed_cpus() noexcept {
  DWORD_PTR allowed = 0;
  DWORD_PTR all = 0;
  if (GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all) && allowed != 0) {
    return static_cast<std::size_t>(std::popcount(allowed));
  }
  return std::max(1U, std::thread::hardware_concurrency());
}

// A thread's affinity lies within one group of up to 64 CPUs.
std::vector<unsigned> core_speeds() {
  using Entry = SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX;
  DWORD size = 0;
  GetLogicalProcessorInformationEx(RelationProcessorCore, nullptr, &size);
  std::vector<std::byte> entries(size);
  const auto entry_at = [&](DWORD offset) { return reinterpret_cast<Entry*>(&entries[offset]); };
  GROUP_AFFINITY allowed{};
  if (size == 0 || !GetLogicalProcessorInformationEx(RelationProcessorCore, entry_at(0), &size) ||
      !GetThreadGroupAffinity(GetCurrentThread(), &allowed)) {
    return {};
  }
  // The second byte is the efficiency class, which MinGW's headers do not name. It gives only the
  // order of the speeds, in which higher is faster.
  const auto class_at = [&](DWORD offset) {
    return reinterpret_cast<const BYTE*>(&entry_at(offset)->Processor)[1];
  };
  int fastest = 0;
  for (DWORD offset = 0; offset < size; offset += entry_at(offset)->Size) {
    fastest = std::max<int>(fastest, class_at(offset));
  }
  std::vector<unsigned> speeds;
  for (DWORD offset = 0; offset < size; offset += entry_at(offset)->Size) {
    const PROCESSOR_RELATIONSHIP& core = entry_at(offset)->Processor;
    const GROUP_AFFINITY& cpus = core.GroupMask[0];
    if (cpus.Group != allowed.Group || (cpus.Mask & allowed.Mask) == 0) continue;
    // AMD's compact cores are in a lower class, but have SMT and the vector units of the rest.
    const int steps_down = (core.Flags & LTP_PC_SMT) != 0 ? 0 : fastest - class_at(offset);
    speeds.push_back(full_core_speed >> std::min(steps_down, 4));
  }
  return speeds;
}

void keep_to_cpu(std::size_t /*index*/) noexcept {}

void lower_thread_priority() noexcept {
  SetThreadPriority(GetCurrentThread(), THREAD_PRIORITY_BELOW_NORMAL);
}

int move_to_other_core() noexcept { return -1; }

bool has_arm_dot_product() noexcept {
  constexpr DWORD feature = 43;  // PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE, which older headers lack.
  return IsProcessorFeaturePresent(feature) != 0;
}

bool has_arm_i8mm() noexcept {
  constexpr DWORD feature = 66;  // PF_ARM_V82_I8MM_INSTRUCTIONS_AVAILABLE.
  return IsProcessorFeaturePresent(feature) != 0;
}

// Windows makes room for the tiles when a thread first uses them.
bool has_amx_permission() noexcept { return true; }
void request_amx_permission() noexcept {}

std::optional<std::tm> local_time(std::time_t time) noexcept {
  std::tm local{};
  if (localtime_s(&local, &time) != 0) return std::nullopt;
  return local;
}

}  // namespace drywood::os
