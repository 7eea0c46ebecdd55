#include "base/cpu.hpp"
#include "kernels/kernels.hpp"

namespace drywood::kernels {

std::span<const KernelSet* const> runnable_kernels() noexcept {
#ifdef DRYWOOD_HAS_AVX2
  static constexpr const KernelSet* sets[] = {&avx2_kernels, &portable_kernels};
  return std::span(sets).subspan(cpu_has_avx2() ? 0 : 1);
#else
  static constexpr const KernelSet* sets[] = {&portable_kernels};
  return sets;
#endif
}

}  // namespace drywood::kernels
