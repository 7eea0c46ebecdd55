// A vector register of each instruction set, as an xsimd batch, with the few operations that xsimd
// does not give exactly, or not alike in all its versions:
//
//   fma          rounds once; xsimd 8 rounds twice with AVX-512
//   divide       rounds once; on Arm xsimd multiplies by an estimate of the inverse
//   max, min     give `b` if `a` is NaN
//   partners<D>  lane i gets lane i ^ D
//   interleave   alternates the lanes of `a` and `b`, of which `low` gets the first half
#pragma once

#include <xsimd/xsimd.hpp>

namespace drywood::kernels {
namespace {

#if XSIMD_WITH_AVX2
struct Avx2Register {
  using Batch = xsimd::batch<float, xsimd::avx2>;
  using Stored = Batch;

  static Batch fma(Batch a, Batch b, Batch c) { return _mm256_fmadd_ps(a, b, c); }
  static Batch divide(Batch a, Batch b) { return a / b; }
  static Batch max(Batch a, Batch b) { return _mm256_max_ps(a, b); }
  static Batch min(Batch a, Batch b) { return _mm256_min_ps(a, b); }
  template <std::size_t Distance>
  static Batch partners(Batch x) {
    if constexpr (Distance == 4) return _mm256_permute2f128_ps(x, x, 1);
    return _mm256_permute_ps(x, Distance == 1 ? 0xB1 : 0x4E);
  }
  static void interleave(Batch a, Batch b, Batch& low, Batch& high) {
    low = _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x20);
    high = _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x31);
  }
};
#endif

#if XSIMD_WITH_AVX512F
struct Avx512Register {
  using Batch = xsimd::batch<float, xsimd::avx512f>;
  using Stored = Batch;

  static Batch fma(Batch a, Batch b, Batch c) { return _mm512_fmadd_ps(a, b, c); }
  static Batch divide(Batch a, Batch b) { return a / b; }
  static Batch max(Batch a, Batch b) { return _mm512_max_ps(a, b); }
  static Batch min(Batch a, Batch b) { return _mm512_min_ps(a, b); }
  template <std::size_t Distance>
  static Batch partners(Batch x) {
    constexpr int order = Distance == 1 || Distance == 4 ? 0xB1 : 0x4E;
    if constexpr (Distance >= 4) return _mm512_shuffle_f32x4(x, x, order);
    return _mm512_permute_ps(x, order);
  }
  static void interleave(Batch a, Batch b, Batch& low, Batch& high) {
    const __m512i order = _mm512_set_epi32(23, 7, 22, 6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
    low = _mm512_permutex2var_ps(a, order, b);
    high = _mm512_permutex2var_ps(a, _mm512_add_epi32(order, _mm512_set1_epi32(8)), b);
  }
};
#endif

#if XSIMD_WITH_NEON64
struct NeonRegister {
  using Batch = xsimd::batch<float, xsimd::neon64>;
  using Stored = float32x4_t;  ///< GCC 12 moves an array of batches through memory.

  static Batch fma(Batch a, Batch b, Batch c) { return vfmaq_f32(c, a, b); }
  static Batch divide(Batch a, Batch b) { return vdivq_f32(a, b); }
  static Batch max(Batch a, Batch b) { return vmaxnmq_f32(a, b); }
  static Batch min(Batch a, Batch b) { return vminnmq_f32(a, b); }
  template <std::size_t Distance>
  static Batch partners(Batch x) {
    if constexpr (Distance == 1) return vrev64q_f32(x);
    return vextq_f32(x, x, 2);
  }
  static void interleave(Batch a, Batch b, Batch& low, Batch& high) {
    low = vzip1q_f32(a, b);
    high = vzip2q_f32(a, b);
  }
};
#endif

}  // namespace
}  // namespace drywood::kernels
