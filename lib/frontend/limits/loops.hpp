// The loops that one thread runs to find the limits, for each instruction set.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace drywood::limits {

/// The bytes that are read from one stream before the next has its turn.
constexpr std::size_t read_step = 128;

struct ReadPattern {
  std::size_t streams = 1;   ///< Equal parts of the memory, which are read side by side.
  std::size_t prefetch = 0;  ///< Bytes ahead; 0 leaves it to the hardware.
};

struct Loops {
  std::string_view name;
  /// The size of `memory` is a multiple of `read_step` for each stream.
  void (*read)(std::span<const std::byte> memory, ReadPattern pattern);
  void (*multiply)(std::size_t steps);  ///< `steps` is at least 1.
  std::size_t products;                 ///< Multiply-adds in a step.
};

// Each is in a file that is built for its instructions.
extern const Loops amx_loops;
extern const Loops avx512_vnni_loops;
extern const Loops avx_vnni_loops;
extern const Loops avx2_loops;
extern const Loops neon_i8mm_loops;
extern const Loops neon_dot_loops;

Loops widest_loops();

}  // namespace drywood::limits
