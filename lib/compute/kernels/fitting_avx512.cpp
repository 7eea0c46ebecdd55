// Calibration's kernels for x86 CPUs with AVX-512 F, CD, BW, DQ, VL and VNNI.
#include "base/compiler.hpp"

DRYWOOD_ALLOW_UNDEFINED_LANES

#include "kernels/fitting_set.hpp"
#include "kernels/registers.hpp"

namespace drywood::kernels {
namespace {

struct Avx512Fitting : Avx512Register {
  static constexpr std::size_t tile_rows = 8;
  static constexpr int byte_bias = 64;
  using Floats = Batch;
  using Ints = xsimd::batch<std::int32_t, Batch::arch_type>;

  static Ints dot_words(Ints sums, Ints a, Ints b) {
    DRYWOOD_DOT_512(dpwssd, sums.data, a.data, b.data);
    return sums;
  }
  static Ints dot_bytes(Ints sums, Ints a, Ints b) {
    DRYWOOD_DOT_512(dpbusd, sums.data, a.data, b.data);
    return sums;
  }
  static Ints bias_bytes(Ints x) { return _mm512_add_epi8(x, _mm512_set1_epi8(byte_bias)); }
};

}  // namespace

constinit const FittingKernels avx512_fitting = Fitting<Avx512Fitting>::set("avx512-vnni");

}  // namespace drywood::kernels
