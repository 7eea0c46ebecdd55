// Elementary functions made only of IEEE 754 operations, so that every machine gives the same
// bits, which libm does not promise.
#pragma once

#include <cstdint>
#include <span>

namespace drywood::exact {

/// Within a few units in the last place. 0 below -708 and infinity above 709.
double exp(double x) noexcept;
/// The same in place, several times as fast.
void exp_each(std::span<double> values) noexcept;

/// For finite x above 0; within a few units in the last place.
double log(double x) noexcept;

struct SineCosine {
  double sine;
  double cosine;
};

/// For |x| up to 2^26, with an absolute error under 1e-15.
SineCosine sine_cosine(double x) noexcept;

/// IEEE half precision, rounded to nearest even.
std::uint16_t to_half(float value) noexcept;
float from_half(std::uint16_t bits) noexcept;

}  // namespace drywood::exact
