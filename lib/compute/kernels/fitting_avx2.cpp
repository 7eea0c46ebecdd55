// Calibration's kernels for x86 CPUs with AVX2.
#include "kernels/fitting_set.hpp"
#include "kernels/registers.hpp"

namespace drywood::kernels {
namespace {

struct Avx2Fitting : Avx2Register {
  static constexpr std::size_t tile_rows = 4;
  static constexpr int byte_bias = 64;
  using Floats = Batch;
  using Ints = xsimd::batch<std::int32_t, Batch::arch_type>;

  static Ints dot_words(Ints sums, Ints a, Ints b) {
    sums += _mm256_madd_epi16(a, b);
    pin(sums.data);
    return sums;
  }
  static Ints dot_bytes(Ints sums, Ints a, Ints b) {
    return dot_words(sums, _mm256_maddubs_epi16(a, b), Ints(0x10001));
  }
  static Ints bias_bytes(Ints x) { return _mm256_add_epi8(x, _mm256_set1_epi8(byte_bias)); }
};

}  // namespace

constinit const FittingKernels avx2_fitting = Fitting<Avx2Fitting>::set("avx2");

}  // namespace drywood::kernels
