#include "limits.hpp"

#include "base/thread_pool.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace drywood::bench {

bool can_measure_limits() { return cpu_features().avx2; }

#ifdef __x86_64__

namespace {

[[gnu::target("avx2")]] void read_streams(const std::byte* at, std::size_t length,
                                          std::size_t streams) {
  __m256i sum = _mm256_setzero_si256();
  for (std::size_t i = 0; i < length; i += 128) {
    for (std::size_t s = 0; s < streams; ++s) {
      const auto* line = reinterpret_cast<const __m256i*>(at + s * length + i);
      sum ^= (line[0] ^ line[1]) ^ (line[2] ^ line[3]);
    }
  }
  asm volatile("" : : "x"(sum));
}

constexpr std::size_t chains = 8;

[[gnu::target("avx2")]] void multiply_chains(std::size_t steps) {
  __m256i sums[chains] = {};
  __m256i factor = _mm256_set1_epi8(3);
  for (std::size_t i = 0; i < steps; ++i) {
#pragma GCC unroll 8
    for (__m256i& sum : sums) {
      asm volatile("" : "+x"(factor));  // So that no product can be reused.
      sum = _mm256_add_epi16(sum, _mm256_maddubs_epi16(factor, factor));
      asm volatile("" : "+x"(sum));
    }
  }
}

}  // namespace

void read_memory(Executor& executor, std::span<const std::byte> bytes, std::size_t streams) {
  const std::size_t parts = executor.concurrency();
  const std::size_t length = bytes.size() / parts / streams / 128 * 128;
  parallel_for(executor, parts, [&](std::size_t part, std::size_t /*worker*/) {
    read_streams(bytes.data() + part * streams * length, length, streams);
  });
}

double multiply_in_registers(Executor& executor) {
  constexpr std::size_t steps = 100'000;
  const std::size_t tasks = 50 * executor.concurrency();
  parallel_for(executor, tasks, [](std::size_t, std::size_t) { multiply_chains(steps); });
  return static_cast<double>(tasks * steps * chains * 32);
}

#else

void read_memory(Executor&, std::span<const std::byte>, std::size_t) {}
double multiply_in_registers(Executor&) { return 0; }

#endif

}  // namespace drywood::bench
