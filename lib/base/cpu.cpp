#include "base/cpu.hpp"

#include <algorithm>
#include <thread>

#ifdef __linux__
#include <sched.h>
#endif
#ifdef __x86_64__
#include <cpuid.h>
#include <xmmintrin.h>
#elif !defined(__aarch64__)
#include <cfenv>
#endif

namespace drywood {

#ifdef __x86_64__

bool cpu_has_avx2() noexcept {
  unsigned a = 0;
  unsigned b = 0;
  unsigned c = 0;
  unsigned d = 0;
  constexpr unsigned needed = bit_FMA | bit_F16C | bit_AVX | bit_OSXSAVE;
  if (__get_cpuid(1, &a, &b, &c, &d) == 0 || (c & needed) != needed) return false;
  asm volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
  if ((a & 6U) != 6U) return false;
  return __get_cpuid_count(7, 0, &a, &b, &c, &d) != 0 && (b & bit_AVX2) != 0;
}

void cpu_relax() noexcept { _mm_pause(); }

FloatMode::FloatMode() noexcept : saved_(_mm_getcsr()) { _mm_setcsr(_MM_MASK_MASK); }
FloatMode::~FloatMode() { _mm_setcsr(static_cast<unsigned>(saved_)); }

#elif defined(__aarch64__)

bool cpu_has_avx2() noexcept { return false; }

void cpu_relax() noexcept { asm volatile("yield"); }

FloatMode::FloatMode() noexcept {
  asm volatile("mrs %0, fpcr\n\tmsr fpcr, xzr" : "=r"(saved_) : : "memory");
}
FloatMode::~FloatMode() { asm volatile("msr fpcr, %0" : : "r"(saved_) : "memory"); }

#else

bool cpu_has_avx2() noexcept { return false; }

void cpu_relax() noexcept {}

FloatMode::FloatMode() noexcept : saved_(static_cast<std::uint64_t>(std::fegetround())) {
  std::fesetround(FE_TONEAREST);
}
FloatMode::~FloatMode() { std::fesetround(static_cast<int>(saved_)); }

#endif

std::size_t usable_cpus() noexcept {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    return static_cast<std::size_t>(std::max(1, CPU_COUNT(&allowed)));
  }
#endif
  return std::max(1U, std::thread::hardware_concurrency());
}

}  // namespace drywood
