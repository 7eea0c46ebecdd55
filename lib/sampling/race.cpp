#include "sampling/race.hpp"

#include <bit>
#include <cmath>
#include <limits>

#include "base/exact_math.hpp"

namespace drywood {

Candidate find_leader(std::span<const float> scores) noexcept {
  Candidate leader{-std::numeric_limits<float>::infinity(), 0};
  for (std::size_t i = 0; i < scores.size(); ++i) {
    if (scores[i] <= leader.score) [[likely]]
      continue;
    leader = {scores[i], static_cast<Token>(i)};
    if (std::isnan(leader.score)) break;
  }
  return leader;
}

double Noise::gumbel(std::uint64_t bits) noexcept {
  // Both this and 1 - uniform are exact, and lie strictly between 0 and 1.
  const double uniform = (static_cast<double>(bits >> 12) + 0.5) * 0x1p-52;
  return -exact::log(-exact::log(1 - uniform));
}

Candidate race(std::span<const Candidate> candidates, const Gaps& gaps, double widest,
               const Noise& noise) noexcept {
  Candidate winner = gaps.leader;
  double best = Noise::gumbel(noise.bits(winner.token));
  for (const Candidate& candidate : candidates) {
    const double gap = gaps.of(candidate.score);
    const std::uint64_t bits = noise.bits(candidate.token);
    // -log(1 - u) >= u >= 2^-(zeros + 1), so the noise is below 0.7 (zeros + 1). That settles
    // nearly every token without a logarithm.
    if (0.7 * (std::countl_zero(bits) + 1) - gap < best || gap > widest) [[likely]]
      continue;
    const double sum = Noise::gumbel(bits) - gap;
    if (sum > best || (sum == best && candidate.token < winner.token)) {
      best = sum;
      winner = candidate;
    }
  }
  return winner;
}

}  // namespace drywood
