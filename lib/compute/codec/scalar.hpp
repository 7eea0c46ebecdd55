// The scalar definition of the float steps that every kernel set must match to the bit.
#pragma once

#include <cstdint>
#include <span>

#include "drywood/backend.hpp"

namespace drywood::codec {

/// Rounds `values` to integers within ±127, and returns the scale that multiplies them back.
float quantize_span(std::span<const float> values, std::int8_t* out) noexcept;

/// The unscaled Hadamard rotation (the fast Walsh-Hadamard transform) of each 32 values:
/// butterflies (a + b, a - b) at distances 1, 2, 4, 8 and 16. Doing it twice multiplies by 32. The
/// size is a multiple of 32.
void hadamard_rotate(std::span<float> values) noexcept;

/// exp(x) within 3 units in the last place, with x clamped to ±60.
float clamped_exp(float x) noexcept;

/// activation(gate) * up, or without `up` if that is null.
float gated(float gate, const float* up, Activation activation) noexcept;

/// A sum in a fixed order: value i goes to partial sum i mod 16, and then the upper half of the
/// partial sums is added to the lower, four times.
float lane_sum(std::span<const float> values) noexcept;

/// A dot product in the same order. Each product is added by a fused multiply-add.
float lane_dot(std::span<const float> values, const float* others) noexcept;

}  // namespace drywood::codec
