// Calibration's kernels for any CPU.
#include <cstring>

#include "kernels/fitting_set.hpp"

namespace drywood::kernels {
namespace {

/// The operations of an xsimd batch that calibration uses, since xsimd has no batch for every CPU.
template <class T>
struct Plain {
  static constexpr std::size_t size = 4;
  T at[size];

  Plain() = default;
  Plain(T value) : at{value, value, value, value} {}

  template <class Lane>
  DRYWOOD_ALWAYS_INLINE static Plain each(const Lane& lane) {
    Plain out;
    // Kept as a loop, which compilers vectorise more reliably than its unrolled form.
    DRYWOOD_UNROLL(1)
    for (std::size_t i = 0; i < size; ++i) out.at[i] = lane(i);
    return out;
  }
  static Plain load_unaligned(const T* in) {
    return each([&](std::size_t i) { return in[i]; });
  }
  void store_unaligned(T* out) const { std::memcpy(out, at, sizeof at); }

#define DRYWOOD_LANE_BY_LANE(op)                                    \
  friend Plain operator op(Plain a, Plain b) {                      \
    return each([&](std::size_t i) { return a.at[i] op b.at[i]; }); \
  }                                                                 \
  void operator op##=(Plain b) { *this = *this op b; }
  DRYWOOD_LANE_BY_LANE(+)
  DRYWOOD_LANE_BY_LANE(-)
  DRYWOOD_LANE_BY_LANE(*)
  DRYWOOD_LANE_BY_LANE(/)
  DRYWOOD_LANE_BY_LANE(&)
  DRYWOOD_LANE_BY_LANE(|)
  DRYWOOD_LANE_BY_LANE(^)
#undef DRYWOOD_LANE_BY_LANE

  Plain operator<<(int bits) const {
    return each([&](std::size_t i) { return at[i] << bits; });
  }
  Plain operator>>(int bits) const {
    return each([&](std::size_t i) { return at[i] >> bits; });
  }
  Plain<std::int32_t> operator>(Plain b) const {
    return Plain<std::int32_t>::each([&](std::size_t i) { return at[i] > b.at[i] ? -1 : 0; });
  }
  friend Plain select(const Plain<std::int32_t>& mask, Plain a, Plain b) {
    return each([&](std::size_t i) { return mask.at[i] != 0 ? a.at[i] : b.at[i]; });
  }
  friend Plain max(Plain a, Plain b) { return select(a > b, a, b); }
};

Plain<float> to_float(Plain<std::int32_t> x) {
  return Plain<float>::each([&](std::size_t i) { return static_cast<float>(x.at[i]); });
}

struct PortableFitting {
  static constexpr std::size_t tile_rows = 4;
  static constexpr int byte_bias = 0;
  using Floats = Plain<float>;
  using Ints = Plain<std::int32_t>;

  static Floats divide(Floats a, Floats b) { return a / b; }
  static Floats max(Floats a, Floats b) { return select(a > b, a, b); }
  static Floats min(Floats a, Floats b) { return select(b > a, a, b); }
  static void interleave(Floats a, Floats b, Floats& low, Floats& high) {
    for (std::size_t i = 0; i < Floats::size; ++i) {
      low.at[i] = (i % 2 == 0 ? a : b).at[i / 2];
      high.at[i] = (i % 2 == 0 ? a : b).at[(i + Floats::size) / 2];
    }
  }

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
