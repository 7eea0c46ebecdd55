// Comparing floats by their bits.
#pragma once

#include <cstddef>
#include <cstring>
#include <span>

namespace drywood::test {

/// Unlike ==, this tells 0 from -0.
inline bool same_bits(std::span<const float> a, std::span<const float> b) {
  return a.size() == b.size() &&
         (a.empty() || std::memcmp(a.data(), b.data(), a.size_bytes()) == 0);
}

}  // namespace drywood::test
