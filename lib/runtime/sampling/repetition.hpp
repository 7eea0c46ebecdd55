// Tells when a reply is stuck in a loop.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "drywood/tokenizer.hpp"

namespace drywood {

// Tables, lists and code may repeat a row exactly, but seldom for this many tokens. A row that has
// a number or a name of its own is no part of a cycle at all.
constexpr std::size_t min_cycle_tokens = 512;
constexpr std::size_t min_cycle_repeats = 4;
constexpr std::size_t max_cycle_period = 1024;

/// Whether the reply ends in one block of tokens over and over: at least `min_cycle_repeats` times,
/// and for at least `min_cycle_tokens`.
inline bool ends_in_cycle(std::span<const Token> reply) noexcept {
  for (std::size_t period = 1; period <= max_cycle_period; ++period) {
    const std::size_t length = std::max(min_cycle_tokens, min_cycle_repeats * period);
    if (length > reply.size()) break;
    // The newest tokens are compared first, which settles nearly every period at once.
    const auto newest = reply.rbegin();
    if (std::equal(newest, newest + static_cast<std::ptrdiff_t>(length - period),
                   newest + static_cast<std::ptrdiff_t>(period))) {
      return true;
    }
  }
  return false;
}

}  // namespace drywood
