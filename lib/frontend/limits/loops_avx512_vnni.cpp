#include <immintrin.h>

#include "limits/loop_bodies.hpp"

namespace drywood::limits {
namespace {

void multiply(std::size_t steps) {
  run_chains<Dwords512, Dwords512>(
      steps, [](Dwords512& sum, Dwords512 x) { DRYWOOD_DOT_512(dpbusd, sum, x, x); });
}

}  // namespace

constinit const Loops avx512_vnni_loops{"AVX-512 VNNI", read, multiply, chains * 64};

}  // namespace drywood::limits
