#include <immintrin.h>

#include "limits/loop_bodies.hpp"

namespace drywood::limits {
namespace {

void multiply(std::size_t steps) {
  run_chains<__m256i, __m256i>(
      steps, [](__m256i& sum, __m256i x) { sum = _mm256_dpbusd_avx_epi32(sum, x, x); });
}

}  // namespace

constinit const Loops avx_vnni_loops{"AVX-VNNI", read, multiply, chains * 32};

}  // namespace drywood::limits
