#include <arm_neon.h>

#include "limits/loop_bodies.hpp"

namespace drywood::limits {
namespace {

void multiply(std::size_t steps) {
  run_chains<int32x4_t, int8x16_t>(
      steps, [](int32x4_t& sum, int8x16_t x) { sum = vmmlaq_s32(sum, x, x); });
}

}  // namespace

constinit const Loops neon_i8mm_loops{"NEON matrix multiply", read, multiply, chains * 32};

}  // namespace drywood::limits
