// Every spelling that belongs to one compiler, with MSVC's beside that of GCC and clang (which
// clang-cl shares). Each function here is always inlined, so a file that is built for one
// instruction set emits no copy of it for the linker to share.
#pragma once

#include <cstdint>

#if defined(__x86_64__) || (defined(_M_X64) && !defined(_M_ARM64EC))
#define DRYWOOD_X86_64
#elif defined(__aarch64__) || defined(_M_ARM64)
#define DRYWOOD_ARM64
#endif

#define DRYWOOD_PRAGMA(text) _Pragma(#text)

#if defined(__GNUC__) || defined(__clang__)

#define DRYWOOD_GNU_DIALECT
/// These three go before a function's declaration, and do not imply `inline`.
#define DRYWOOD_ALWAYS_INLINE [[gnu::always_inline]]
#define DRYWOOD_NOINLINE [[gnu::noinline]]
#define DRYWOOD_FLATTEN [[gnu::flatten]]
/// Goes after a lambda's parameters.
#define DRYWOOD_INLINE_LAMBDA __attribute__((always_inline))
/// Lets one function use more instructions than its file. MSVC allows any intrinsic anywhere.
#define DRYWOOD_TARGET(features) [[gnu::target(features)]]
/// Goes before a loop. A count of 1 keeps it a loop.
#define DRYWOOD_UNROLL(count) DRYWOOD_PRAGMA(GCC unroll count)
#define DRYWOOD_LIKELY(condition) __builtin_expect(static_cast<bool>(condition), 1)
#define DRYWOOD_UNLIKELY(condition) __builtin_expect(static_cast<bool>(condition), 0)

#else

#include <intrin.h>

#define DRYWOOD_ALWAYS_INLINE [[msvc::forceinline]]
#define DRYWOOD_NOINLINE [[msvc::noinline]]
#define DRYWOOD_FLATTEN [[msvc::flatten]]
#define DRYWOOD_INLINE_LAMBDA [[msvc::forceinline]]
#define DRYWOOD_TARGET(features)
#define DRYWOOD_UNROLL(count)
#define DRYWOOD_LIKELY(condition) (condition)
#define DRYWOOD_UNLIKELY(condition) (condition)

#endif

/// Goes before a file includes the AVX-512 intrinsics, as GCC 12 wrongly warns about the undefined
/// lanes in its own.
#if defined(__GNUC__) && !defined(__clang__)
#define DRYWOOD_ALLOW_UNDEFINED_LANES                      \
  DRYWOOD_PRAGMA(GCC diagnostic ignored "-Wuninitialized") \
  DRYWOOD_PRAGMA(GCC diagnostic ignored "-Wmaybe-uninitialized")
#else
#define DRYWOOD_ALLOW_UNDEFINED_LANES
#endif

/// `sums = _mm512_NAME_epi32(sums, a, b)`, where NAME is dpbusd or dpwssd. Around those intrinsics
/// GCC 12 copies every sum to another register and back.
#if defined(DRYWOOD_GNU_DIALECT) && defined(__AVX512VNNI__)
#define DRYWOOD_DOT_512(name, sums, a, b) \
  asm("vp" #name " %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b))
#else
#define DRYWOOD_DOT_512(name, sums, a, b) \
  ((sums) = decltype(sums)(_mm512_##name##_epi32(__m512i(sums), __m512i(a), __m512i(b))))
#endif

namespace drywood {

enum class Cache { l1, l2 };

/// Any address will do, as a prefetch never faults.
template <Cache Level = Cache::l1>
DRYWOOD_ALWAYS_INLINE inline void prefetch(const void* at) noexcept {
#ifdef DRYWOOD_GNU_DIALECT
  __builtin_prefetch(at, 0, Level == Cache::l1 ? 3 : 2);
#elif defined(DRYWOOD_X86_64)
  _mm_prefetch(static_cast<const char*>(at), Level == Cache::l1 ? _MM_HINT_T0 : _MM_HINT_T1);
#elif defined(DRYWOOD_ARM64)
  __prefetch2(at, Level == Cache::l1 ? 0 : 2);
#endif
}

/// Also takes the line away from other cores.
template <Cache Level = Cache::l1>
DRYWOOD_ALWAYS_INLINE inline void prefetch_to_write(const void* at) noexcept {
#ifdef DRYWOOD_GNU_DIALECT
  __builtin_prefetch(at, 1, Level == Cache::l1 ? 3 : 2);
#elif defined(DRYWOOD_X86_64)
  _m_prefetchw(at);
#elif defined(DRYWOOD_ARM64)
  __prefetch2(at, Level == Cache::l1 ? 16 : 18);
#endif
}

/// Makes the compiler finish these vectors here, in registers. That keeps it from regrouping or
/// postponing chains of sums, which would spill registers. MSVC does neither to intrinsics.
template <class Vector>
DRYWOOD_ALWAYS_INLINE inline void pin([[maybe_unused]] Vector& a) noexcept {
#if defined(DRYWOOD_GNU_DIALECT) && defined(DRYWOOD_X86_64)
  asm("" : "+v"(a));
#elif defined(DRYWOOD_GNU_DIALECT) && defined(DRYWOOD_ARM64)
  asm volatile("" : "+w"(a));
#endif
}
template <class Vector>
DRYWOOD_ALWAYS_INLINE inline void pin([[maybe_unused]] Vector& a,
                                      [[maybe_unused]] Vector& b) noexcept {
#if defined(DRYWOOD_GNU_DIALECT) && defined(DRYWOOD_X86_64)
  asm("" : "+v"(a), "+v"(b));
#elif defined(DRYWOOD_GNU_DIALECT) && defined(DRYWOOD_ARM64)
  asm volatile("" : "+w"(a), "+w"(b));
#endif
}

/// Reads a vector from memory, even if the compiler has its value at hand.
template <class Vector>
DRYWOOD_ALWAYS_INLINE inline Vector load_anew(const void* aligned) noexcept {
#ifdef DRYWOOD_GNU_DIALECT
  return *static_cast<const volatile Vector*>(aligned);
#else
  return *static_cast<const Vector*>(aligned);
#endif
}

/// Makes the compiler assume that `value` is read and changed here, in memory.
template <class Value>
DRYWOOD_ALWAYS_INLINE inline void expose(Value& value) noexcept {
#ifdef DRYWOOD_GNU_DIALECT
  asm volatile("" : "+m"(value));
#else
  [[maybe_unused]] static void* volatile escaped;
  escaped = &value;
  _ReadWriteBarrier();
#endif
}

// Each of these stores the result, wrapped around, and says whether it overflowed.

DRYWOOD_ALWAYS_INLINE constexpr bool add_overflows(std::int64_t a, std::int64_t b,
                                                   std::int64_t& result) noexcept {
  result = static_cast<std::int64_t>(static_cast<std::uint64_t>(a) + static_cast<std::uint64_t>(b));
  return ((a ^ result) & (b ^ result)) < 0;
}
DRYWOOD_ALWAYS_INLINE constexpr bool sub_overflows(std::int64_t a, std::int64_t b,
                                                   std::int64_t& result) noexcept {
  result = static_cast<std::int64_t>(static_cast<std::uint64_t>(a) - static_cast<std::uint64_t>(b));
  return ((a ^ b) & (a ^ result)) < 0;
}
DRYWOOD_ALWAYS_INLINE constexpr bool mul_overflows(std::int64_t a, std::int64_t b,
                                                   std::int64_t& result) noexcept {
  result = static_cast<std::int64_t>(static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b));
  return a == -1 ? b == INT64_MIN : a != 0 && result / a != b;
}

#ifdef DRYWOOD_X86_64

/// Sixteen 32-bit sums, which are cast to and from `__m512i`. GCC gives that type 64-bit lanes, and
/// in a loop would copy the sums between registers of the two kinds.
#ifdef DRYWOOD_GNU_DIALECT
using Dwords512 = std::int32_t __attribute__((vector_size(64)));
#else
using Dwords512 = __m512i;
#endif

struct CpuidLeaf {
  unsigned eax, ebx, ecx, edx;
};

/// The caller checks that the CPU has the leaf: leaf 0 gives the last one.
DRYWOOD_ALWAYS_INLINE inline CpuidLeaf cpuid(unsigned leaf, unsigned subleaf = 0) noexcept {
  CpuidLeaf out{};
#ifdef DRYWOOD_GNU_DIALECT
  asm volatile("cpuid"
               : "=a"(out.eax), "=b"(out.ebx), "=c"(out.ecx), "=d"(out.edx)
               : "a"(leaf), "c"(subleaf));
#else
  int words[4];
  __cpuidex(words, static_cast<int>(leaf), static_cast<int>(subleaf));
  out = {static_cast<unsigned>(words[0]), static_cast<unsigned>(words[1]),
         static_cast<unsigned>(words[2]), static_cast<unsigned>(words[3])};
#endif
  return out;
}

/// The low half of XCR0, whose bits say which registers the operating system saves.
DRYWOOD_ALWAYS_INLINE inline unsigned saved_register_sets() noexcept {
#ifdef DRYWOOD_GNU_DIALECT
  unsigned low = 0;
  unsigned high = 0;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
#else
  return static_cast<unsigned>(_xgetbv(0));
#endif
}

/// Sets the x87 control word and returns the old one. Only MinGW's math functions use the x87.
DRYWOOD_ALWAYS_INLINE inline std::uint64_t exchange_x87_control(
    [[maybe_unused]] std::uint16_t wanted) noexcept {
  std::uint16_t found = 0;
#ifdef __MINGW32__
  asm volatile("fnstcw %0" : "=m"(found));
  if (found != wanted) asm volatile("fnclex; fldcw %0" : : "m"(wanted));
#endif
  return found;
}

#elif defined(DRYWOOD_ARM64)

// `name` is fpcr or fpsr, and `number` is MSVC's for it.
#ifdef DRYWOOD_GNU_DIALECT
#define DRYWOOD_SYSTEM_REGISTER(name, number)                                    \
  DRYWOOD_ALWAYS_INLINE inline std::uint64_t read_##name() noexcept {            \
    std::uint64_t value = 0;                                                     \
    asm volatile("mrs %0, " #name : "=r"(value) : : "memory");                   \
    return value;                                                                \
  }                                                                              \
  DRYWOOD_ALWAYS_INLINE inline void write_##name(std::uint64_t value) noexcept { \
    asm volatile("msr " #name ", %0" : : "r"(value) : "memory");                 \
  }
#else
#define DRYWOOD_SYSTEM_REGISTER(name, number)                                    \
  DRYWOOD_ALWAYS_INLINE inline std::uint64_t read_##name() noexcept {            \
    return static_cast<std::uint64_t>(_ReadStatusReg(number));                   \
  }                                                                              \
  DRYWOOD_ALWAYS_INLINE inline void write_##name(std::uint64_t value) noexcept { \
    _WriteStatusReg(number, static_cast<std::int64_t>(value));                   \
  }
#endif
DRYWOOD_SYSTEM_REGISTER(fpcr, 0x5A20)
DRYWOOD_SYSTEM_REGISTER(fpsr, 0x5A21)
#undef DRYWOOD_SYSTEM_REGISTER

DRYWOOD_ALWAYS_INLINE inline void instruction_barrier() noexcept {
#ifdef DRYWOOD_GNU_DIALECT
  asm volatile("isb");
#else
  __isb(_ARM64_BARRIER_SY);
#endif
}

#endif

}  // namespace drywood

// GCC 12 passes the stride of a tile as a `long`, which on Windows is too narrow for an address.
#if defined(__MINGW64__) && !defined(__clang__) && defined(__AMX_TILE__)
#include <immintrin.h>
#undef _tile_loadd
#undef _tile_stored
#define _tile_loadd(tile, base, stride)               \
  asm volatile("tileloadd (%0,%1,1), %%tmm" #tile     \
               :                                      \
               : "r"(base), "r"(std::int64_t(stride)) \
               : "memory")
#define _tile_stored(tile, base, stride)              \
  asm volatile("tilestored %%tmm" #tile ", (%0,%1,1)" \
               :                                      \
               : "r"(base), "r"(std::int64_t(stride)) \
               : "memory")
#endif
