// Token recycling (Luo et al., 2024): what the model has predicted after each token and each pair.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "drywood/tokenizer.hpp"

namespace drywood::speculative {

/// A direct-mapped table, in which a new context evicts an old one. All zeros is an empty table.
class RecyclingTable {
 public:
  struct Follower {
    std::uint32_t token : 24;
    std::uint32_t weight : 8;  ///< A moving average of its probability, in 255ths; 0 is no token.
  };
  using Followers = std::array<Follower, 3>;

  /// Records the likeliest tokens of the logits that followed `context`, which is not empty.
  void record(std::span<const Token> context, std::span<const float> logits) noexcept;
  /// What has followed the last `length` tokens of `context`, for a length of 1 or 2.
  Followers find(std::span<const Token> context, std::size_t length) const noexcept;

 private:
  struct Entry {
    std::uint32_t check;
    Followers followers;
  };

  static constexpr int index_bits = 14;

  std::array<Entry, std::size_t{1} << index_bits> entries_;
};

}  // namespace drywood::speculative
