// The two limits of the machine, against which the kernels are judged.
#pragma once

#include <cstddef>
#include <span>

#include "drywood/host.hpp"

namespace drywood::bench {

/// Whether the two functions below can run: they use AVX2.
bool can_measure_limits();

/// Reads all of `bytes` on all threads, each thread through `streams` places at once.
void read_memory(Executor& executor, std::span<const std::byte> bytes, std::size_t streams);

/// Multiplies and adds int8 values in registers on all threads. Returns how many.
double multiply_in_registers(Executor& executor);

}  // namespace drywood::bench
