#include "base/cpu.hpp"
#include "kernels/dense.hpp"
#include "kernels/kernels.hpp"

namespace drywood::kernels {

std::vector<const KernelSet*> runnable_kernels() {
  std::vector<const KernelSet*> sets;
#ifdef DRYWOOD_X86_KERNELS
  if (cpu_features().avx512_vnni) sets.push_back(&avx512_vnni_kernels);
  if (cpu_features().avx_vnni) sets.push_back(&avx_vnni_kernels);
  if (cpu_features().avx2) sets.push_back(&avx2_kernels);
#elif defined(DRYWOOD_ARM_KERNELS)
  if (cpu_features().dot_product) sets.push_back(&neon_dot_kernels);
  sets.push_back(&neon_kernels);
#endif
  sets.push_back(&portable_kernels);
  return sets;
}

MultiplyDense widest_multiply_dense() noexcept {
#ifdef DRYWOOD_X86_KERNELS
  if (cpu_features().avx512_vnni) return multiply_dense_avx512;
  if (cpu_features().avx2) return multiply_dense_avx2;
#endif
  return multiply_dense_baseline;
}

}  // namespace drywood::kernels
