// Writing keys and values into pages.
#pragma once

#include "kernels/elementwise.hpp"

namespace drywood::kernels {

template <class Isa>
void to_halves(const float* in, std::size_t size, std::uint16_t* out) {
  for (std::size_t c = 0; c < size; c += lanes) {
    Isa::store_halves(out + c, Elementwise<Isa>::clamp(Isa::load(in + c), codec::largest_half));
  }
}

template <class Isa>
void write_key(const KvBlock& block, std::byte* at, std::size_t slot, const float* key) {
  const std::size_t size = block.head_size;
  if (block.type == KvType::f16) {
    std::uint16_t halves[max_head_size];
    to_halves<Isa>(key, size, halves);
    auto* keys = reinterpret_cast<std::uint16_t*>(at) + block.key_index(slot, 0);
    for (std::size_t c = 0; c < size; ++c) keys[c * lanes] = halves[c];
    return;
  }
  std::int8_t rounded[max_head_size];
  reinterpret_cast<float*>(at + block.key_scales_at())[slot] =
      Elementwise<Isa>::quantize_span(key, size, rounded);
  std::byte* keys = at + block.key_index(slot, 0);
  for (std::size_t c = 0; c < size; c += quad) std::memcpy(keys + c * lanes, rounded + c, quad);
}

template <class Isa>
void write_value(const KvBlock& block, std::byte* at, std::size_t slot, const float* value) {
  const std::size_t size = block.head_size;
  if (block.type == KvType::f16) {
    auto* values = reinterpret_cast<std::uint16_t*>(at + block.values_at());
    return to_halves<Isa>(value, size, values + block.value_index(slot, 0));
  }
  std::int8_t rounded[max_head_size];
  reinterpret_cast<float*>(at + block.value_scales_at())[slot] =
      Elementwise<Isa>::quantize_span(value, size, rounded);
  for (std::size_t first = 0; first < size; first += lanes) {
    auto* values =
        reinterpret_cast<std::int8_t*>(at + block.values_at()) + block.value_index(slot, first);
    for (std::size_t c = 0; c < lanes; ++c) values[c * quad] = rounded[first + c];
  }
}

}  // namespace drywood::kernels
