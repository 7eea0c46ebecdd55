// Seeded random numbers that are the same with every standard library.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "drywood/tokenizer.hpp"

namespace drywood::test {

/// A linear congruential generator with Knuth's MMIX constants.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  /// From 0 to `count` - 1.
  std::size_t below(std::size_t count) {
    state_ = state_ * 6364136223846793005U + 1442695040888963407U;
    return (state_ >> 33) % count;
  }

  /// From -1 to 1.
  float real() { return static_cast<float>(below((1U << 24) + 1)) * 0x1p-23F - 1; }

  std::vector<float> reals(std::size_t count, float scale = 1) {
    std::vector<float> values(count);
    for (float& value : values) value = real() * scale;
    return values;
  }

  std::vector<Token> tokens(std::size_t count, std::size_t vocabulary) {
    std::vector<Token> ids(count);
    for (Token& id : ids) id = static_cast<Token>(below(vocabulary));
    return ids;
  }

 private:
  std::uint64_t state_;
};

}  // namespace drywood::test
