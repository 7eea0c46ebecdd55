#include <immintrin.h>

#include "limits/loop_bodies.hpp"

namespace drywood::limits {
namespace {

void multiply(std::size_t steps) {
  // The sum is a factor too, or the product would be computed only once.
  run_chains<__m256i, __m256i>(steps, [](__m256i& sum, __m256i x) {
    sum = _mm256_add_epi16(sum, _mm256_maddubs_epi16(sum, x));
  });
}

}  // namespace

constinit const Loops avx2_loops{"AVX2", read, multiply, chains * 32};

}  // namespace drywood::limits
