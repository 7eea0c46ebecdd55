// What the x86 instruction sets share, whatever the width of their registers.
#pragma once

#include <immintrin.h>

#include <cstring>

#include "kernels/kernels.hpp"

namespace drywood::kernels {
namespace {

struct X86 {
  static __m128i load_128(const void* in) {
    return _mm_loadu_si128(static_cast<const __m128i*>(in));
  }
  static __m256i load_256(const void* in) {
    return _mm256_loadu_si256(static_cast<const __m256i*>(in));
  }

  static void look_up_scales(const std::int8_t* in, const std::int8_t* levels, std::int8_t* out) {
    std::int64_t bytes = 0;
    std::memcpy(&bytes, in, sizeof bytes);
    const __m128i nibbles = _mm_and_si128(
        _mm_srlv_epi64(_mm_set1_epi64x(bytes), _mm_set_epi64x(4, 0)), _mm_set1_epi8(15));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out), _mm_shuffle_epi8(load_128(levels), nibbles));
  }

  static __m256i gather_top_bits(const std::byte* in) {
    const auto bit = [&](std::size_t i) {
      return _mm256_and_si256(load_256(in + 32 * i), _mm256_set1_epi8(static_cast<char>(0x88)));
    };
    return _mm256_or_si256(
        _mm256_or_si256(_mm256_srli_epi64(bit(0), 3), _mm256_srli_epi64(bit(1), 2)),
        _mm256_srli_epi64(bit(2), 1));
  }

  /// Stores a group's values and sums, and returns the sums as the first two 32-bit lanes.
  static __m128i store_values(ActivationGroup& group, __m256i values) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(group.values), values);
    __m256i biased =
        _mm256_sad_epu8(_mm256_xor_si256(values, _mm256_set1_epi8(-128)), _mm256_setzero_si256());
    biased = _mm256_add_epi32(biased, _mm256_shuffle_epi32(biased, 0x4E));
    const __m128i sums = _mm_sub_epi32(
        _mm_unpacklo_epi32(_mm256_castsi256_si128(biased), _mm256_extracti128_si256(biased, 1)),
        _mm_set1_epi32(128 * codec::half_group));
    _mm_storeu_si32(group.sums, _mm_packs_epi32(sums, sums));
    return sums;
  }

  /// The same with the starts of 32-bit runs.
  static void store_wide_group(ActivationGroup& group, __m256i values) {
    const __m128i sums = store_values(group, values);
    const __m128i sum = _mm_add_epi32(sums, _mm_shuffle_epi32(sums, 0xB1));
    _mm_storel_epi64(reinterpret_cast<__m128i*>(group.starts),
                     _mm_mullo_epi32(sum, _mm_setr_epi32(-codec::codebook_bias, -128, 0, 0)));
  }

  /// Two 16-bit factors, which turn a group's sums into the start of a 32-bit run over one half.
  static constexpr int half_start_factors(std::size_t half) {
    return half == 0 ? -codec::codebook_bias & 0xFFFF : -codec::codebook_bias * 0x10000;
  }

  // Folding treats a lane's four weights as the digits of one number, so that one 32-bit product
  // scales them all. No digit of the result carries, as each fits a byte once 128 is added.
  static constexpr int codebook_biases = 0x01010101 * codec::codebook_bias;
  static constexpr int folded_biases = static_cast<int>(0x80808080U);
};

}  // namespace
}  // namespace drywood::kernels
