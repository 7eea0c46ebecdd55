// What this CPU offers, and the floating-point mode that our results assume.
#pragma once

#include <cstddef>
#include <cstdint>

namespace drywood {

/// A feature is reported only if the operating system also saves its registers.
struct CpuFeatures {
  bool avx2 = false;  ///< With FMA and F16C.
  bool avx_vnni = false;
  bool avx512_vnni = false;  ///< With AVX-512 F, CD, BW, DQ and VL.
  bool amx = false;          ///< For bytes, with AVX-512 VNNI. See also `may_use_amx`.
  bool dot_product = false;  ///< Arm's, for bytes.
  bool i8mm = false;         ///< Arm's matrix multiply for bytes, with the dot product.
  /// Of one core. Only x86 tells a program; this is usual for the others.
  std::size_t l2_bytes = std::size_t{512} << 10;
};

CpuFeatures cpu_features() noexcept;

/// Whether the CPU has AMX, and the process has the permission that Linux wants for it.
bool may_use_amx() noexcept;
/// Asks for that permission, and says whether the process has it then. It cannot be given back,
/// and `sigaltstack` refuses small stacks ever after, so only the process's owner may decide this.
bool request_amx() noexcept;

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
