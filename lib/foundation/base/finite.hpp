// A test for NaN and infinity that is cheap enough for every token.
#pragma once

#include <bit>
#include <cstdint>
#include <span>

namespace drywood {

/// Has no branch, so that it vectorizes. Adding 1 to the exponent carries into the sign bit only if
/// the exponent is all ones, as it is for NaN and infinity.
inline bool all_finite(std::span<const float> values) noexcept {
  std::uint32_t carries = 0;
  for (const float value : values) {
    carries |= (std::bit_cast<std::uint32_t>(value) & 0x7F800000U) + 0x00800000U;
  }
  return carries >> 31 == 0;
}

}  // namespace drywood
