// Log-probabilities from raw logits, with the same bits on every machine.
#pragma once

#include <span>
#include <vector>

#include "drywood/request.hpp"
#include "sampling/race.hpp"

namespace drywood {

/// The log-softmax of a row, which must outlive it. Use it in our `FloatMode`.
class LogSoftmax {
 public:
  explicit LogSoftmax(std::span<const float> logits) noexcept;

  /// NaN if the token has no logit, or if the row has a NaN or no finite maximum.
  float operator()(Token token) const noexcept;
  /// The `count` likeliest tokens, the best first, and among equals the lowest id.
  std::vector<TokenLogprob> top(std::size_t count) const;

 private:
  Field field_;
  double log_total_ = 0;
};

}  // namespace drywood
