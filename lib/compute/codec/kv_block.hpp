// How the keys and values of one head, for 32 positions, lie in a page.
//
//   int8  keys   [2 halves][head_size / 4][16 positions][4 channels]     lanes are positions
//         values [head_size / 16][8][16 channels][4 positions]           lanes are channels
//         then 32 float key scales and 32 float value scales
//   f16   keys   [2 halves][head_size][16 positions], values [32 positions][head_size]
//   f32   keys and values both [32 positions][head_size]
#pragma once

#include <cstddef>

#include "base/compiler.hpp"
#include "codec/constants.hpp"
#include "drywood/model.hpp"

namespace drywood::codec {

/// Offsets are in bytes from the block's start; indices are in elements from the part's start.
/// Everything is inlined by force, as kernel files must emit no shared symbol.
struct KvBlock {
  KvType type;
  std::size_t head_size;

  DRYWOOD_ALWAYS_INLINE constexpr std::size_t values_at() const {
    return block_size * head_size * (type == KvType::int8 ? 1 : type == KvType::f16 ? 2 : 4);
  }
  DRYWOOD_ALWAYS_INLINE constexpr std::size_t key_scales_at() const { return 2 * values_at(); }
  DRYWOOD_ALWAYS_INLINE constexpr std::size_t value_scales_at() const {
    return key_scales_at() + block_size * sizeof(float);
  }
  DRYWOOD_ALWAYS_INLINE constexpr std::size_t bytes() const {
    return 2 * values_at() + (type == KvType::int8 ? 2 * block_size * sizeof(float) : 0);
  }

  DRYWOOD_ALWAYS_INLINE constexpr std::size_t key_index(std::size_t slot,
                                                        std::size_t channel) const {
    if (type == KvType::f32) return slot * head_size + channel;
    const std::size_t half = slot / lanes * lanes * head_size;
    if (type == KvType::f16) return half + channel * lanes + slot % lanes;
    return half + (channel / quad * lanes + slot % lanes) * quad + channel % quad;
  }

  DRYWOOD_ALWAYS_INLINE constexpr std::size_t value_index(std::size_t slot,
                                                          std::size_t channel) const {
    if (type != KvType::int8) return slot * head_size + channel;
    return channel / lanes * lanes * block_size + (slot / quad * lanes + channel % lanes) * quad +
           slot % quad;
  }
};

}  // namespace drywood::codec
