// The numbers that fix drywood's layouts and arithmetic. This header has no functions, so the files
// that are compiled for one instruction set can include it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace drywood::codec {

/// Raise this whenever any result's bits change: it enters the keys of KV pages.
constexpr std::uint32_t arithmetic_version = 1;

constexpr std::size_t lanes = 16;       ///< Rows in a tile, and partial sums in a float sum.
constexpr std::size_t group_size = 32;  ///< Columns that share a weight scale.
constexpr std::size_t half_group = group_size / 2;
constexpr std::size_t quad = 4;  ///< Neighbouring columns that lie together in one lane.
constexpr std::size_t superblock_size = 256;  ///< Columns that may share an f16 weight scale.
/// A span's sum fits 32 bits: 1024 x 128 x 127 x 128 is below 2^31.
constexpr std::size_t max_span = 1024;
constexpr int codebook_bias = 32;          ///< Values of 4 to 6 bits lie in [-32, 31].
constexpr int narrow_reach = 16;           ///< With 3 bits or nibble scales, they lie in [-16, 15].
constexpr std::size_t block_size = 32;     ///< Positions in a page; they share a probability scale.
constexpr std::size_t segment_size = 256;  ///< Positions that share a softmax maximum.
constexpr std::size_t max_head_size = 512;
constexpr std::size_t max_taps = 16;   ///< Of a convolution.
constexpr std::size_t max_rank = 256;  ///< Of an adapter.

/// A span whose largest magnitude is below this is all zeros, so that 127 / largest stays finite.
constexpr float smallest_magnitude = 0x1p-100F;
constexpr float largest_half = 65504.0F;

/// Adding this to a small float rounds it to an integer, which can be read from the low bits.
constexpr float rounding_shift = 0x1.8p23F;

// exp(x) = 2^n exp(r). The clamp keeps every result, and its products, clear of subnormals.
constexpr float exp_limit = 60.0F;
constexpr float log2_e = 0x1.715476p0F;
constexpr float ln2_high = 0x1.62e4p-1F;
constexpr float ln2_low = 0x1.7f7d1cp-20F;
constexpr float exp_series[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F};

// GELU's tanh form is x / (1 + exp(-x (linear + cubic x^2))).
constexpr float gelu_linear = 1.5957691216F;  ///< 2 sqrt(2 / pi).
constexpr float gelu_cubic = 0.0713548163F;   ///< 0.044715 times that.
// The erf form has this polynomial of min(x^2, 36) in the brackets. It is a minimax fit, with which
// the result is within 4e-6.
constexpr float gelu_erf_series[] = {2.22524295e-6F, -6.0934035e-5F, -2.50954385e-4F, 0.0729398653F,
                                     1.5956552F};
constexpr float gelu_erf_limit = 36;
constexpr float clamped_silu_slope = 1.702F;
constexpr float clamped_silu_limit = 7;

/// Added to a recurrent state as it decays, which keeps it clear of subnormals at no cost.
constexpr float state_floor = 0x1p-60F;

}  // namespace drywood::codec
