#include "base/cpu.hpp"

#include "base/compiler.hpp"
#include "os/process.hpp"

#ifdef DRYWOOD_X86_64
#include <emmintrin.h>
#elif !defined(DRYWOOD_ARM64)
#include <cfenv>
#endif

namespace drywood {

#ifdef DRYWOOD_X86_64

namespace {

/// Whether `word` has all of these bits.
template <class... Bits>
constexpr bool has(unsigned word, Bits... bits) noexcept {
  return ((word >> bits & 1U) && ...);
}

CpuFeatures probe_cpu() noexcept {
  // FMA, OSXSAVE, AVX and F16C.
  if (cpuid(0).eax < 7 || !has(cpuid(1).ecx, 12, 27, 28, 29)) return {};
  const unsigned saved = saved_register_sets();
  const CpuidLeaf extended = cpuid(7);
  if (!has(saved, 1, 2) || !has(extended.ebx, 5)) return {};
  CpuFeatures features{.avx2 = true};
  // F, DQ, CD, BW and VL, and then VNNI.
  features.avx512_vnni =
      has(saved, 5, 6, 7) && has(extended.ebx, 16, 17, 28, 30, 31) && has(extended.ecx, 11);
  // The tiles' configuration and data, and then AMX-TILE and AMX-INT8.
  features.amx = features.avx512_vnni && has(saved, 17, 18) && has(extended.edx, 24, 25);
  features.avx_vnni = extended.eax >= 1 && has(cpuid(7, 1).eax, 4);
  features.l2_bytes = std::size_t{cpuid(0x80000006).ecx >> 16} << 10;
  return features;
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

#elif defined(DRYWOOD_ARM64)

namespace {

// Writing either register stalls the pipeline, and they seldom need to change.
std::uint64_t exchange_float_control(std::uint64_t wanted) noexcept {
  const std::uint64_t found = read_fpcr();
  if (found != wanted) write_fpcr(wanted);
  return found;
}

}  // namespace

CpuFeatures cpu_features() noexcept {
  // On macOS each answer is a system call.
  static const CpuFeatures features{.dot_product = os::has_arm_dot_product(),
                                    .i8mm = os::has_arm_dot_product() && os::has_arm_i8mm()};
  return features;
}

// `yield` takes no time on a core with one thread, so a counted spin would end too soon.
void cpu_relax() noexcept { instruction_barrier(); }

// Only the low halves of the two registers are in use.
FloatMode::FloatMode() noexcept : saved_(read_fpsr() << 32 | exchange_float_control(0)) {}
FloatMode::~FloatMode() {
  exchange_float_control(saved_ & 0xFFFFFFFF);
  if (read_fpsr() != saved_ >> 32) write_fpsr(saved_ >> 32);
}

#else

CpuFeatures cpu_features() noexcept { return {}; }

void cpu_relax() noexcept {}

FloatMode::FloatMode() noexcept : saved_(static_cast<std::uint64_t>(std::fegetround())) {
  std::fesetround(FE_TONEAREST);
}
FloatMode::~FloatMode() { std::fesetround(static_cast<int>(saved_)); }

#endif

bool may_use_amx() noexcept { return cpu_features().amx && os::has_amx_permission(); }

bool request_amx() noexcept {
  if (cpu_features().amx) os::request_amx_permission();
  return may_use_amx();
}

}  // namespace drywood
