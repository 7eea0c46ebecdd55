// Size arithmetic on numbers that come from files and hosts.
#pragma once

#include <cstddef>
#include <limits>

#include "base/error.hpp"

namespace drywood {

inline std::size_t checked_add(std::size_t a, std::size_t b) {
  if (a > std::numeric_limits<std::size_t>::max() - b) {
    fail(ErrorCode::limit_exceeded, "the size {} + {} is too large for this machine", a, b);
  }
  return a + b;
}

inline std::size_t checked_mul(std::size_t a, std::size_t b) {
  if (b != 0 && a > std::numeric_limits<std::size_t>::max() / b) {
    fail(ErrorCode::limit_exceeded, "the size {} x {} is too large for this machine", a, b);
  }
  return a * b;
}

constexpr std::size_t ceil_div(std::size_t a, std::size_t b) noexcept {
  return a / b + (a % b != 0 ? 1 : 0);
}

constexpr std::size_t round_up(std::size_t a, std::size_t multiple) noexcept {
  return ceil_div(a, multiple) * multiple;
}

}  // namespace drywood
