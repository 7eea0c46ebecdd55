// The two limits of this machine, against which `drywood profile` and the benchmarks judge the
// kernels. Each is the best of several trials, because a disturbance can only lower a trial.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace drywood::limits {

/// What the limits are measured with: the widest that the CPU has, such as "AVX-512 VNNI".
std::string_view instructions();

/// The most memory that a measurement should take: a quarter of the machine's.
std::size_t spare_memory();

/// Enough that caches do not count: for every eight threads, twelve times a core's L3 cache. At
/// least 128 MiB, and at most 4 GiB or `spare_memory()`.
std::size_t uncached_bytes(std::size_t threads);

/// Bytes a second at which `threads` read `memory`, all of which must have been written.
double read_bandwidth(std::span<const std::byte> memory, std::size_t threads);

/// int8 multiply-adds a second on `threads`, with all operands in registers.
double int8_peak(std::size_t threads);

}  // namespace drywood::limits
