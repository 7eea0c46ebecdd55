// What this CPU offers, and the floating-point mode that our results assume.
#pragma once

#include <cstddef>
#include <cstdint>

namespace drywood {

/// AVX2, FMA and F16C, with a system that saves their registers.
bool cpu_has_avx2() noexcept;

/// How many CPUs the process may run on; at least 1.
std::size_t usable_cpus() noexcept;

/// Tells the CPU that the caller is spinning.
void cpu_relax() noexcept;

/// While it lives, this thread rounds to nearest, keeps subnormals and does not trap, whatever the
/// host has set. The host's mode and flags come back afterwards.
class FloatMode {
 public:
  FloatMode() noexcept;
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;
  ~FloatMode();

 private:
  std::uint64_t saved_ = 0;
};

}  // namespace drywood
