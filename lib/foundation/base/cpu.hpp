// What this CPU offers, and the floating-point mode that our results assume.
#pragma once

#include <cstddef>
#include <cstdint>

namespace drywood {

/// A feature is reported only if the operating system also saves its registers.
struct CpuFeatures {
  bool avx2 = false;  ///< With FMA and F16C.
  bool avx_vnni = false;
  bool avx512_vnni = false;  ///< With AVX-512 F, BW, DQ and VL.
  bool dot_product = false;  ///< Arm's, for bytes.
  /// Of one core. Only x86 tells a program; this is usual for the others.
  std::size_t l2_bytes = std::size_t{512} << 10;
};

CpuFeatures cpu_features() noexcept;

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
