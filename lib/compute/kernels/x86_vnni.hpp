// What the two VNNI instruction sets share.
#pragma once

#include <immintrin.h>

#include "kernels/kernels.hpp"

namespace drywood::kernels {

[[gnu::always_inline]] inline void store_wide_group(ActivationGroup& group, __m256i values) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(group.values), values);
  const __m256i fours =
      _mm256_madd_epi16(_mm256_maddubs_epi16(_mm256_set1_epi8(1), values), _mm256_set1_epi16(1));
  __m128i sum = _mm_add_epi32(_mm256_castsi256_si128(fours), _mm256_extracti128_si256(fours, 1));
  sum = _mm_add_epi32(sum, _mm_shuffle_epi32(sum, 0x4E));
  sum = _mm_add_epi32(sum, _mm_shuffle_epi32(sum, 0xB1));
  _mm_storel_epi64(reinterpret_cast<__m128i*>(group.starts),
                   _mm_mullo_epi32(sum, _mm_setr_epi32(-codec::codebook_bias, -128, 0, 0)));
}

}  // namespace drywood::kernels
