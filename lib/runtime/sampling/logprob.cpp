#include "sampling/logprob.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/exact_math.hpp"
#include "sampling/weight_table.hpp"

namespace drywood {

LogSoftmax::LogSoftmax(std::span<const float> logits) noexcept
    : field_{logits, find_leader(logits), 1, cut_below()} {
  if (std::isfinite(field_.leader.score))
    log_total_ = exact::log(total_weight(field_, max_score_gap));
}

float LogSoftmax::operator()(Token token) const noexcept {
  using Limits = std::numeric_limits<float>;
  const auto index = static_cast<std::size_t>(token);
  if (index >= field_.scores.size() || !std::isfinite(field_.leader.score)) {
    return Limits::quiet_NaN();
  }
  const double result = 0 - field_.gap(field_.scores[index]) - log_total_;
  return result < Limits::lowest() ? -Limits::infinity() : static_cast<float>(result);
}

std::vector<TokenLogprob> LogSoftmax::top(std::size_t count) const {
  // While the best are being collected, each entry holds its logit.
  std::vector<TokenLogprob> best;
  if (count == 0) return best;
  best.reserve(count);
  float floor = -std::numeric_limits<float>::infinity();
  for_each_reaching(field_.scores, floor, [&](const Candidate& candidate) {
    if (best.size() == count) {
      if (!(candidate.score > best.back().logprob)) return;
      best.pop_back();
    }
    const auto lower = [&](const TokenLogprob& other) { return other.logprob < candidate.score; };
    best.insert(std::ranges::find_if(best, lower), {candidate.token, candidate.score});
    if (best.size() == count) floor = best.back().logprob;
  });
  for (TokenLogprob& entry : best) entry.logprob = (*this)(entry.token);
  return best;
}

}  // namespace drywood
