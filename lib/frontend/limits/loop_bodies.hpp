// The loops of loops.hpp. Each file that includes this gets its own copy, for its instructions.
#pragma once

#include <cstdint>
#include <cstring>

#include "base/compiler.hpp"
#include "limits/loops.hpp"

namespace drywood::limits {
namespace {

/// Compilers read a step with the widest vectors that the file has.
inline void read(std::span<const std::byte> memory, ReadPattern pattern) {
  const std::size_t length = memory.size() / pattern.streams;
  constexpr std::size_t words = read_step / sizeof(std::uint64_t);
  std::uint64_t sums[words] = {};
  for (std::size_t offset = 0; offset < length; offset += read_step) {
    const bool ahead = pattern.prefetch != 0 && offset + pattern.prefetch < length;
    for (std::size_t stream = 0; stream < pattern.streams; ++stream) {
      const std::byte* at = memory.data() + stream * length + offset;
      for (std::size_t line = 0; ahead && line < read_step; line += 64) {
        prefetch(at + pattern.prefetch + line);
      }
      DRYWOOD_UNROLL(1)
      for (std::size_t i = 0; i < words; ++i) {
        std::uint64_t word = 0;
        std::memcpy(&word, at + i * sizeof word, sizeof word);
        sums[i] ^= word;
      }
    }
  }
  expose(sums);
}

/// There must be more chains of sums than multipliers times their latency.
#ifdef DRYWOOD_ARM64
inline constexpr std::size_t chains = 16;
#else
inline constexpr std::size_t chains = 12;
#endif

/// A step calls `add(sum, factor)` once for each chain. No compiler knows the values.
template <class Sum, class Factor, class Add>
DRYWOOD_FLATTEN void run_chains(std::size_t steps, Add add) {
  struct {
    Sum sums[chains];
    Factor factor;
  } unknown{};
  expose(unknown);
  const Factor factor = unknown.factor;
  Sum sums[chains];
  DRYWOOD_UNROLL(16)
  for (std::size_t i = 0; i < chains; ++i) sums[i] = unknown.sums[i];
  for (; steps > 0; --steps) {
    DRYWOOD_UNROLL(16)
    for (Sum& chain : sums) {
      Sum sum = chain;
      add(sum, factor);
      pin(sum);
      chain = sum;
    }
  }
  DRYWOOD_UNROLL(16)
  for (std::size_t i = 0; i < chains; ++i) unknown.sums[i] = sums[i];
  expose(unknown);
}

}  // namespace
}  // namespace drywood::limits
