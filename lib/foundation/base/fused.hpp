// A multiply-add with one rounding, on any system.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "base/compiler.hpp"

namespace drywood::exact {

/// Emulates a float fma with round-to-odd (Boldo and Melquiond, 2008). The product is exact as a
/// double, and the sum is rounded to odd, so that rounding it again to float is correct.
inline float fma_in_doubles(float a, float b, float c) noexcept {
  const double product = static_cast<double>(a) * b;
  const double sum = product + c;
  const double added = sum - product;
  const double lost = (product - (sum - added)) + (c - added);
  auto bits = std::bit_cast<std::uint64_t>(sum);
  if (std::isfinite(sum) && lost != 0 && bits % 2 == 0) {
    bits = (lost > 0) == (sum > 0) ? bits + 1 : bits - 1;
  }
  return static_cast<float>(std::bit_cast<double>(bits));
}

DRYWOOD_ALWAYS_INLINE inline float fma(float a, float b, float c) noexcept {
#if defined(__MINGW32__) && !defined(__FP_FAST_FMAF)
  return fma_in_doubles(a, b, c);  // MinGW's own rounds more than once.
#else
  return std::fma(a, b, c);
#endif
}

}  // namespace drywood::exact
