// Calibration's kernels for x86 CPUs with AVX2.
#include <immintrin.h>

#include "kernels/fitting_set.hpp"

namespace drywood::kernels {
namespace {

struct Avx2Fitting {
  static constexpr std::size_t width = 8;
  static constexpr std::size_t tile_rows = 4;
  static constexpr int byte_bias = 64;
  using Floats = float __attribute__((vector_size(32)));
  using Ints = std::int32_t __attribute__((vector_size(32)));

  static Ints dot_words(Ints sums, Ints a, Ints b) {
    return sums + Ints(_mm256_madd_epi16(__m256i(a), __m256i(b)));
  }
  static Ints dot_bytes(Ints sums, Ints a, Ints b) {
    return dot_words(sums, Ints(_mm256_maddubs_epi16(__m256i(a), __m256i(b))), Ints{} + 0x10001);
  }
  static Ints bias_bytes(Ints x) {
    return Ints(_mm256_add_epi8(__m256i(x), _mm256_set1_epi8(byte_bias)));
  }
};

}  // namespace

constinit const FittingKernels avx2_fitting = Fitting<Avx2Fitting>::set("avx2");

}  // namespace drywood::kernels
