// The avx512-vnni and amx kernels for any CPU with AVX2: SIMDe supplies the instructions of
// AVX-512, and amx_model.hpp those of AMX.
#include <immintrin.h>

// Inlined in the unrolled loops, they would take minutes to compile.
#define SIMDE_NO_INLINE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#include "backend/amx_model.hpp"
#include "backend/rolled.hpp"
#include "kernels/kernels.hpp"

namespace drywood::kernels {

extern const KernelSet emulated_avx512_kernels;
extern const KernelSet emulated_amx_kernels;

// Debian 12's SIMDe lacks the operations below. Each treats the two halves of a vector alike.
template <class Whole, class Half, class Vector, class Operation>
[[gnu::noinline]] static Whole by_halves(Vector x, Operation operation) {
  Half halves[2];
  __builtin_memcpy(halves, &x, sizeof x);
  const decltype(operation(halves[0])) results[2]{operation(halves[0]), operation(halves[1])};
  Whole whole;
  static_assert(sizeof whole == sizeof results);
  __builtin_memcpy(&whole, results, sizeof whole);
  return whole;
}

using EightBytes = std::int8_t __attribute__((vector_size(8)));
using EightInts = std::int32_t __attribute__((vector_size(32)));

}  // namespace drywood::kernels

namespace drywood::test {
std::size_t modelled_amx_products();
}

// NOLINTBEGIN(bugprone-reserved-identifier)
#undef _mm512_cvtepi32_epi8
#undef _mm512_cvtepi8_epi32
#undef _mm512_cvtph_ps
#undef _mm512_cvtps_epi32
#undef _mm512_cvtps_ph
#undef _mm512_madd_epi16
#undef _mm512_permute_ps
#undef _mm512_shuffle_f32x4
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define _mm512_shuffle_f32x4 simde_mm512_shuffle_f32x4
#define _mm512_cvtepi32_epi8(x) \
  by_halves<__m128i, EightInts>(x, [](auto h) { return __builtin_convertvector(h, EightBytes); })
#define _mm512_cvtepi8_epi32(x) \
  by_halves<__m512i, EightBytes>(x, [](auto h) { return __builtin_convertvector(h, EightInts); })
#define _mm512_cvtph_ps(x) by_halves<__m512, __m128i>(x, [](auto h) { return _mm256_cvtph_ps(h); })
#define _mm512_cvtps_epi32(x) \
  by_halves<__m512i, __m256>(x, [](auto h) { return _mm256_cvtps_epi32(h); })
#define _mm512_cvtps_ph(x, mode) \
  by_halves<__m256i, __m256>(x, [](auto h) { return _mm256_cvtps_ph(h, mode); })
#define _mm512_permute_ps(x, order) \
  by_halves<__m512, __m256>(x, [](auto h) { return _mm256_permute_ps(h, order); })
#define _mm512_cvtepi32_ps(x) \
  by_halves<__m512, __m256i>(x, [](auto h) { return _mm256_cvtepi32_ps(h); })
// From here on xsimd believes that it has AVX-512.
#define __AVX512F__ 1
// NOLINTEND(bugprone-reserved-identifier)

#define avx512_vnni_kernels emulated_avx512_kernels
#define amx_matmul emulated_amx_matmul
#include "kernels/amx.cpp"
#include "kernels/avx512_vnni.cpp"

const drywood::kernels::KernelSet drywood::kernels::emulated_amx_kernels = [] {
  KernelSet set = emulated_avx512_kernels;
  set.name = "amx";
  set.matmul = emulated_amx_matmul;
  return set;
}();

std::size_t drywood::test::modelled_amx_products() { return AmxModel::products; }
