#include "base/cpu.hpp"
#include "kernels/dense.hpp"
#include "kernels/kernels.hpp"

namespace drywood::kernels {
namespace {

[[maybe_unused]] KernelSet with_matrix_unit(KernelSet parent, const char* name,
                                            std::size_t panel_rows,
                                            decltype(KernelSet::matmul) matmul) {
  parent.name = name;
  parent.panel_rows = panel_rows;
  parent.matmul = matmul;
  return parent;
}

}  // namespace

std::vector<const KernelSet*> runnable_kernels() {
  std::vector<const KernelSet*> sets;
#ifdef DRYWOOD_X86_KERNELS
  static const KernelSet amx = with_matrix_unit(avx512_vnni_kernels, "amx", 16, amx_matmul);
  if (may_use_amx()) sets.push_back(&amx);
  if (cpu_features().avx512_vnni) sets.push_back(&avx512_vnni_kernels);
  if (cpu_features().avx_vnni) sets.push_back(&avx_vnni_kernels);
  if (cpu_features().avx2) sets.push_back(&avx2_kernels);
#elif defined(DRYWOOD_ARM_KERNELS)
  static const KernelSet i8mm =
      with_matrix_unit(neon_dot_kernels, "neon-i8mm", 8, neon_i8mm_matmul);
  if (cpu_features().i8mm) sets.push_back(&i8mm);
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
