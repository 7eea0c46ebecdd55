// Calibration's kernels for any CPU.
#include "kernels/fitting_set.hpp"

namespace drywood::kernels {
namespace {

struct PortableFitting {
  static constexpr std::size_t width = 4;
  static constexpr std::size_t tile_rows = 4;
  static constexpr int byte_bias = 0;
  using Floats = float __attribute__((vector_size(16)));
  using Ints = std::int32_t __attribute__((vector_size(16)));

  template <int Bits>
  static Ints dot(Ints sums, Ints a, Ints b) {
    for (int above = 0; above < 32; above += Bits) {
      sums += (a << above >> (32 - Bits)) * (b << above >> (32 - Bits));
    }
    return sums;
  }
  static Ints dot_words(Ints sums, Ints a, Ints b) { return dot<16>(sums, a, b); }
  static Ints dot_bytes(Ints sums, Ints a, Ints b) { return dot<8>(sums, a, b); }
  static Ints bias_bytes(Ints x) { return x; }
};

}  // namespace

constinit const FittingKernels portable_fitting = Fitting<PortableFitting>::set("portable");

}  // namespace drywood::kernels
