#include "base/exact_math.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "base/compiler.hpp"

namespace drywood::exact {
namespace {

// Cody-Waite reduction: ln 2 in two parts, the first with enough trailing zeros that its small
// multiples are exact.
constexpr double ln2_high = 0x1.62e42feep-1;
constexpr double ln2_low = 0x1.a39ef35793c76p-33;

constexpr auto inverse_factorials = [] {
  std::array<double, 18> table{1};
  double factorial = 1;
  for (std::size_t n = 1; n < table.size(); ++n) {
    factorial *= static_cast<double>(n);
    table[n] = 1 / factorial;
  }
  return table;
}();

// Adding 1.5 x 2^52 pushes the fraction out of the significand.
double nearest_integer(double x) noexcept { return (x + 0x1.8p52) - 0x1.8p52; }

// It has no branch and no conversion, so that a loop over it is vectorized.
DRYWOOD_ALWAYS_INLINE inline double exp_within_range(double x) noexcept {
  const double n = nearest_integer(x * std::numbers::log2e);
  const double r = (x - n * ln2_high) - n * ln2_low;
  double sum = inverse_factorials[13];
  DRYWOOD_UNROLL(13)
  for (std::size_t k = 1; k <= 13; ++k) sum = sum * r + inverse_factorials[13 - k];
  return sum * std::bit_cast<double>(std::bit_cast<std::uint64_t>(n + 1023 + 0x1p52) << 52);
}

}  // namespace

double exp(double x) noexcept {
  if (std::isnan(x)) return x;
  if (x < -708) return 0;
  if (x > 709) return std::numeric_limits<double>::infinity();
  return exp_within_range(x);
}

void exp_each(std::span<double> values) noexcept {
  if (std::ranges::all_of(values, [](double x) { return std::abs(x) <= 708; })) {
    for (double& x : values) x = exp_within_range(x);
  } else {
    for (double& x : values) x = exp(x);
  }
}

double log(double x) noexcept {
  int exponent = 0;
  double m = std::frexp(x, &exponent);  // Exact, so the same everywhere.
  if (m < std::numbers::sqrt2 / 2) {
    m *= 2;
    --exponent;
  }
  // ln m = 2 atanh(s) = 2 (s + s^3/3 + s^5/5 + ...), with |s| below 0.172.
  constexpr auto inverse_odds = [] {
    std::array<double, 11> table{};
    for (std::size_t k = 0; k < table.size(); ++k) table[k] = 1 / static_cast<double>(2 * k + 1);
    return table;
  }();
  const double s = (m - 1) / (m + 1);
  const double square = s * s;
  double sum = 0;
  for (std::size_t k = inverse_odds.size(); k-- > 0;) sum = sum * square + inverse_odds[k];
  return exponent * ln2_high + (2 * s * sum + exponent * ln2_low);
}

SineCosine sine_cosine(double x) noexcept {
  const double n = nearest_integer(x * (2 / std::numbers::pi));
  // pi/2 in three parts; the first two have at most 26 bits, so their products with n are exact.
  const double r = ((x - n * 0x1.921fb5p0) - n * 0x1.110b46p-26) - n * 0x1.1a62633145c07p-54;
  const double square = -(r * r);
  double sine = 0;
  double cosine = 0;
  for (std::size_t k = 9; k-- > 0;) {
    sine = sine * square + inverse_factorials[2 * k + 1];
    cosine = cosine * square + inverse_factorials[2 * k];
  }
  sine *= r;
  switch (static_cast<std::int64_t>(n) & 3) {
    case 0: return {sine, cosine};
    case 1: return {cosine, -sine};
    case 2: return {-sine, -cosine};
    default: return {-cosine, sine};
  }
}

std::uint16_t to_half(float value) noexcept {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t sign = bits >> 16 & 0x8000U;
  const std::uint32_t magnitude = bits & 0x7FFFFFFFU;
  std::uint32_t half = 0;
  if (magnitude > 0x7F800000U) {
    half = 0x7E00U;
  } else if (magnitude >= 0x477FF000U) {  // 65520 and up round to infinity.
    half = 0x7C00U;
  } else if (magnitude < 0x38800000U) {
    // Subnormal: the floats from 0.5 to 1 are spaced 2^-24 apart, as these halves are.
    half = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3F000000U;
  } else {
    half = (magnitude - 0x38000000U + 0xFFFU + (magnitude >> 13 & 1U)) >> 13;
  }
  return static_cast<std::uint16_t>(sign | half);
}

float from_half(std::uint16_t bits) noexcept {
  const std::uint32_t sign = (bits & 0x8000U) << 16;
  const std::uint32_t magnitude = bits & 0x7FFFU;
  std::uint32_t wide = (magnitude << 13) + 0x38000000U;
  if (magnitude >= 0x7C00U) wide += 0x38000000U;
  if (magnitude < 0x400U)
    wide = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  return std::bit_cast<float>(sign | wide);
}

}  // namespace drywood::exact
