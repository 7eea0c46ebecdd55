// Calibration's kernels for x86 CPUs with AVX-512 F, BW, DQ, VL and VNNI.
#include <immintrin.h>

#include "kernels/fitting_set.hpp"

namespace drywood::kernels {
namespace {

struct Avx512Fitting {
  static constexpr std::size_t width = 16;
  static constexpr std::size_t tile_rows = 8;
  static constexpr int byte_bias = 64;
  using Floats = float __attribute__((vector_size(64)));
  using Ints = std::int32_t __attribute__((vector_size(64)));

  // These use assembly, because around the intrinsics GCC 12 copies every sum to another register
  // and back.
  static Ints dot_words(Ints sums, Ints a, Ints b) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
  }
  static Ints dot_bytes(Ints sums, Ints a, Ints b) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
  }
  static Ints bias_bytes(Ints x) {
    return Ints(_mm512_add_epi8(__m512i(x), _mm512_set1_epi8(byte_bias)));
  }
};

}  // namespace

constinit const FittingKernels avx512_fitting = Fitting<Avx512Fitting>::set("avx512-vnni");

}  // namespace drywood::kernels
