// The avx-vnni kernels for any CPU with AVX2: SIMDe supplies the one instruction that they add.
#include <immintrin.h>
#include <simde/x86/avx512/dpbusd.h>

#include "backend/rolled.hpp"
#include "kernels/kernels.hpp"

namespace drywood::kernels {

extern const KernelSet emulated_vnni_kernels;

// Inlined in the unrolled loops, it would take minutes to compile.
[[gnu::noinline]] static __m256i emulated_dot(__m256i sums, __m256i a, __m256i b) {
  return simde_mm256_dpbusd_epi32(sums, a, b);
}

}  // namespace drywood::kernels

#undef _mm256_dpbusd_avx_epi32
#define _mm256_dpbusd_avx_epi32 emulated_dot  // NOLINT(bugprone-reserved-identifier)
#define avx_vnni_kernels emulated_vnni_kernels
#include "kernels/avx_vnni.cpp"
