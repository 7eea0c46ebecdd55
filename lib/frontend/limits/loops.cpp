#include "limits/loops.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "base/cpu.hpp"

namespace drywood::limits {
namespace {

/// Makes the compiler assume that `value` is read and changed here.
template <class Value>
[[gnu::always_inline]] inline void expose(Value& value) {
  asm volatile("" : "+m"(value));
}

template <class Vector>
[[gnu::always_inline]] inline void read_as(std::span<const std::byte> memory, ReadPattern pattern) {
  const std::size_t length = memory.size() / pattern.streams;
  Vector sum{};
  for (std::size_t offset = 0; offset < length; offset += read_step) {
    const bool prefetch = pattern.prefetch != 0 && offset + pattern.prefetch < length;
    for (std::size_t stream = 0; stream < pattern.streams; ++stream) {
      const std::byte* at = memory.data() + stream * length + offset;
      for (std::size_t line = 0; prefetch && line < read_step; line += 64) {
        __builtin_prefetch(at + pattern.prefetch + line);
      }
      Vector step{};
      for (std::size_t i = 0; i < read_step; i += sizeof(Vector)) {
        Vector loaded;
        std::memcpy(&loaded, at + i, sizeof loaded);
        step ^= loaded;
      }
      sum ^= step;
    }
  }
  Vector result = sum;
  expose(result);
}

void read_128(std::span<const std::byte> memory, ReadPattern pattern) {
  using Vector [[gnu::vector_size(16)]] = std::uint64_t;
  read_as<Vector>(memory, pattern);
}

constexpr std::size_t plain_products = 256;

[[maybe_unused]] void multiply_plain(std::size_t steps) {
  std::array<std::int16_t, plain_products> weights{};
  std::array<std::int16_t, plain_products> inputs{};
  for (std::size_t step = 0; step < steps; ++step) {
    expose(weights);
    expose(inputs);
    std::int32_t sum = 0;
    for (std::size_t i = 0; i < plain_products; ++i) sum += weights[i] * inputs[i];
    expose(sum);
  }
}

// The other multiply loops are assembly, so that no compiler can shorten or slow them. A step is
// `body` once for each accumulator \r. There are more of those than multipliers times their
// latency.

#ifdef __x86_64__

constexpr std::size_t chains = 12;

#define DRYWOOD_CHAINS(steps, body)                                                               \
  asm volatile(                                                                                   \
      "vpcmpeqd %%ymm15, %%ymm15, %%ymm15\n1:\n"                                                  \
      ".irp r, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11\n" body "\n.endr\ndec %0\njnz 1b\nvzeroupper" \
      : "+r"(steps)                                                                               \
      :                                                                                           \
      : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9",     \
        "xmm10", "xmm11", "xmm14", "xmm15")

[[gnu::target("avx512f")]] void read_512(std::span<const std::byte> memory, ReadPattern pattern) {
  using Vector [[gnu::vector_size(64)]] = std::uint64_t;
  read_as<Vector>(memory, pattern);
}

[[gnu::target("avx2")]] void read_256(std::span<const std::byte> memory, ReadPattern pattern) {
  using Vector [[gnu::vector_size(32)]] = std::uint64_t;
  read_as<Vector>(memory, pattern);
}

void multiply_avx512_vnni(std::size_t steps) {
  DRYWOOD_CHAINS(steps, "vpdpbusd %%zmm15, %%zmm15, %%zmm\\r");
}

void multiply_avx_vnni(std::size_t steps) {
  DRYWOOD_CHAINS(steps, "%{vex%} vpdpbusd %%ymm15, %%ymm15, %%ymm\\r");
}

void multiply_avx2(std::size_t steps) {
  DRYWOOD_CHAINS(steps, "vpmaddubsw %%ymm15, %%ymm15, %%ymm14\nvpaddw %%ymm14, %%ymm\\r, %%ymm\\r");
}

#elif defined(__aarch64__)

constexpr std::size_t chains = 16;

#define DRYWOOD_CHAINS(steps, body)                                                              \
  asm volatile(                                                                                  \
      "movi v0.16b, #3\n1:\n"                                                                    \
      ".irp r, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31\n" body            \
      "\n.endr\nsubs %0, %0, #1\nb.ne 1b"                                                        \
      : "+r"(steps)                                                                              \
      :                                                                                          \
      : "cc", "v0", "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23", "v24", "v25", "v26", \
        "v27", "v28", "v29", "v30", "v31")

/// `sdot v\r.4s, v0.16b, v0.16b` by its encoding, which needs no assembler option.
void multiply_neon_dot(std::size_t steps) { DRYWOOD_CHAINS(steps, ".inst 0x4e809400 + \\r"); }

void multiply_neon(std::size_t steps) { DRYWOOD_CHAINS(steps, "smlal v\\r\\().8h, v0.8b, v0.8b"); }

#endif

#undef DRYWOOD_CHAINS

}  // namespace

Loops widest_loops() {
#ifdef __aarch64__
  if (cpu_features().dot_product)
    return {"NEON dot product", read_128, multiply_neon_dot, chains * 16};
  return {"NEON", read_128, multiply_neon, chains * 8};
#else
#ifdef __x86_64__
  if (cpu_features().avx512_vnni) {
    return {"AVX-512 VNNI", read_512, multiply_avx512_vnni, chains * 64};
  }
  if (cpu_features().avx2) {
    if (cpu_features().avx_vnni) return {"AVX-VNNI", read_256, multiply_avx_vnni, chains * 32};
    return {"AVX2", read_256, multiply_avx2, chains * 32};
  }
#endif
  return {"plain loops", read_128, multiply_plain, plain_products};
#endif
}

}  // namespace drywood::limits
