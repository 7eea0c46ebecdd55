// Apart from registry.cpp, so that a host that never quantizes does not link these kernels.
#include "base/cpu.hpp"
#include "kernels/fitting.hpp"

namespace drywood::kernels {

std::vector<const FittingKernels*> runnable_fitting_kernels() {
  std::vector<const FittingKernels*> sets;
#ifdef DRYWOOD_X86_KERNELS
  if (cpu_features().avx512_vnni) sets.push_back(&avx512_fitting);
  if (cpu_features().avx2) sets.push_back(&avx2_fitting);
#elif defined(DRYWOOD_ARM_KERNELS)
  if (cpu_features().dot_product) sets.push_back(&neon_dot_fitting);
  sets.push_back(&neon_fitting);
#endif
  sets.push_back(&portable_fitting);
  return sets;
}

}  // namespace drywood::kernels
