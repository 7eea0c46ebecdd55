#include "limits/loops.hpp"

#include <array>

#include "base/cpu.hpp"
#include "limits/loop_bodies.hpp"

#ifdef DRYWOOD_ARM64
#include <arm_neon.h>
#endif

namespace drywood::limits {
namespace {

#ifdef DRYWOOD_ARM64

void multiply(std::size_t steps) {
  run_chains<int16x8_t, int8x8_t>(steps,
                                  [](int16x8_t& sum, int8x8_t x) { sum = vmlal_s8(sum, x, x); });
}

constexpr Loops baseline_loops{"NEON", read, multiply, chains * 8};

#else

constexpr std::size_t plain_products = 256;

void multiply(std::size_t steps) {
  std::array<std::int16_t, plain_products> weights{};
  std::array<std::int16_t, plain_products> inputs{};
  for (std::size_t step = 0; step < steps; ++step) {
    expose(weights);
    expose(inputs);
    std::int32_t sum = 0;
    for (std::size_t i = 0; i < plain_products; ++i) sum += weights[i] * inputs[i];
    expose(sum);
  }
}

constexpr Loops baseline_loops{"plain loops", read, multiply, plain_products};

#endif

}  // namespace

Loops widest_loops() {
#ifdef DRYWOOD_X86_KERNELS
  if (may_use_amx()) return amx_loops;
  if (cpu_features().avx512_vnni) return avx512_vnni_loops;
  if (cpu_features().avx_vnni) return avx_vnni_loops;
  if (cpu_features().avx2) return avx2_loops;
#elif defined(DRYWOOD_ARM_KERNELS)
  if (cpu_features().i8mm) return neon_i8mm_loops;
  if (cpu_features().dot_product) return neon_dot_loops;
#endif
  return baseline_loops;
}

}  // namespace drywood::limits
