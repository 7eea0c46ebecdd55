#include "base/cpu.hpp"

#include "os/process.hpp"

#ifdef __x86_64__
#include <cpuid.h>
#include <xmmintrin.h>
#elif !defined(__aarch64__)
#include <cfenv>
#endif

namespace drywood {

#ifdef __x86_64__

namespace {

CpuFeatures probe_cpu() noexcept {
  unsigned a = 0;
  unsigned b = 0;
  unsigned c = 0;
  unsigned d = 0;
  const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  if (__get_cpuid(1, &a, &b, &c, &d) == 0) return {};
  if (!has(c, bit_FMA | bit_F16C | bit_AVX | bit_OSXSAVE)) return {};
  unsigned saved = 0;
  asm volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  if (!has(saved, 0x06) || __get_cpuid_count(7, 0, &a, &b, &c, &d) == 0 || !has(b, bit_AVX2)) {
    return {};
  }
  CpuFeatures features{.avx2 = true};
  features.avx512_vnni = has(saved, 0xE0) && has(c, bit_AVX512VNNI) &&
                         has(b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
  features.avx_vnni = a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d) != 0 && has(a, 1U << 4);
  return features;
}

/// Sets the x87 control word and returns the old one. Only MinGW's math functions use the x87.
std::uint64_t exchange_x87_control([[maybe_unused]] std::uint16_t wanted) noexcept {
  std::uint16_t found = 0;
#ifdef __MINGW32__
  asm volatile("fnstcw %0" : "=m"(found));
  if (found != wanted) asm volatile("fnclex; fldcw %0" : : "m"(wanted));
#endif
  return found;
}

}  // namespace

CpuFeatures cpu_features() noexcept {
  // In a virtual machine each `cpuid` takes tens of microseconds.
  static const CpuFeatures features = probe_cpu();
  return features;
}

void cpu_relax() noexcept { _mm_pause(); }

FloatMode::FloatMode() noexcept : saved_(exchange_x87_control(0x37F) << 32 | _mm_getcsr()) {
  _mm_setcsr(_MM_MASK_MASK);
}
FloatMode::~FloatMode() {
  _mm_setcsr(static_cast<unsigned>(saved_));
  exchange_x87_control(static_cast<std::uint16_t>(saved_ >> 32));
}

#elif defined(__aarch64__)

namespace {

// Writing either register stalls the pipeline, and they seldom need to change.

std::uint64_t exchange_float_control(std::uint64_t wanted) noexcept {
  std::uint64_t found = 0;
  asm volatile("mrs %0, fpcr" : "=r"(found) : : "memory");
  if (found != wanted) asm volatile("msr fpcr, %0" : : "r"(wanted) : "memory");
  return found;
}

std::uint64_t float_flags() noexcept {
  std::uint64_t found = 0;
  asm volatile("mrs %0, fpsr" : "=r"(found) : : "memory");
  return found;
}

}  // namespace

CpuFeatures cpu_features() noexcept { return {.dot_product = os::has_arm_dot_product()}; }

// `yield` takes no time on a core with one thread, so a counted spin would end too soon.
void cpu_relax() noexcept { asm volatile("isb"); }

// Only the low halves of the two registers are in use.
FloatMode::FloatMode() noexcept : saved_(float_flags() << 32 | exchange_float_control(0)) {}
FloatMode::~FloatMode() {
  exchange_float_control(saved_ & 0xFFFFFFFF);
  if (float_flags() != saved_ >> 32) asm volatile("msr fpsr, %0" : : "r"(saved_ >> 32) : "memory");
}

#else

CpuFeatures cpu_features() noexcept { return {}; }

void cpu_relax() noexcept {}

FloatMode::FloatMode() noexcept : saved_(static_cast<std::uint64_t>(std::fegetround())) {
  std::fesetround(FE_TONEAREST);
}
FloatMode::~FloatMode() { std::fesetround(static_cast<int>(saved_)); }

#endif

}  // namespace drywood
