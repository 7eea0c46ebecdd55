#include "base/cpu.hpp"
#include "kernels/dense.hpp"
#include "kernels/kernels.hpp"

namespace drywood::kernels {

std::span<const KernelSet* const> runnable_kernels() noexcept {
#ifdef DRYWOOD_X86_KERNELS
  static constexpr const KernelSet* sets[] = {&avx2_kernels, &portable_kernels};
  return std::span(sets).subspan(cpu_features().avx2 ? 0 : 1);
#else
  static constexpr const KernelSet* sets[] = {&portable_kernels};
  return sets;
#endif
}

MultiplyDense widest_multiply_dense() noexcept {
#ifdef DRYWOOD_X86_KERNELS
  if (cpu_features().avx512_vnni) return multiply_dense_avx512;
  if (cpu_features().avx2) return multiply_dense_avx2;
#endif
  return multiply_dense_baseline;
}

}  // namespace drywood::kernels
