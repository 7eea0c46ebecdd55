#include "sampling/race.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>

#include "base/exact_math.hpp"
#include "sampling/weight_table.hpp"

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

// The result is a value and not a token, so the order in which ties land does not matter.
float kth_highest(std::span<const float> scores, std::size_t k, std::span<float> room) noexcept {
  float floor = std::numeric_limits<float>::lowest();
  std::size_t count = 0;
  const auto keep_k = [&] {
    float* const first = room.data();
    std::nth_element(first, first + (k - 1), first + count, std::greater<>());
    floor = room[k - 1];
    count = k;
  };
  for (const float score : scores) {
    if (!(score > floor)) continue;
    room[count++] = score;
    if (count == room.size()) keep_k();
  }
  if (count >= k) keep_k();
  return floor;
}

double Noise::gumbel(std::uint64_t bits) noexcept {
  // Both this and 1 - uniform are exact, and lie strictly between 0 and 1.
  const double uniform = (static_cast<double>(bits >> 12) + 0.5) * 0x1p-52;
  return -exact::log(-exact::log(1 - uniform));
}

Candidate race(const Field& field, double widest, const Noise& noise) noexcept {
  // The bound settles nearly every token without a logarithm, and most without counting the zeros.
  constexpr int few_zeros = 7;
  Candidate winner = field.leader;
  double best = Noise::gumbel(noise.bits(winner.token));
  for (std::size_t i = 0; i < field.scores.size(); ++i) {
    const Candidate candidate{field.scores[i], static_cast<Token>(i)};
    if (candidate.score < field.cut.score) continue;
    const double gap = field.gap(candidate.score);
    if (gap > widest) continue;
    const std::uint64_t bits = noise.bits(candidate.token);
    if (bits >> (63 - few_zeros) != 0 && Noise::bound(few_zeros) - gap < best) [[likely]] {
      continue;
    }
    if (Noise::bound(std::countl_zero(bits)) - gap < best || !candidate.ahead_of(field.cut))
      continue;
    const double sum = Noise::gumbel(bits) - gap;
    if (sum > best || (sum == best && candidate.token < winner.token)) {
      best = sum;
      winner = candidate;
    }
  }
  return winner;
}

double total_weight(const Field& field, double widest) noexcept {
  const WeightTable& table = WeightTable::get();
  double sum = 0;
  for (std::size_t i = 0; i < field.scores.size(); ++i) {
    const Candidate candidate{field.scores[i], static_cast<Token>(i)};
    if (candidate.score < field.cut.score) continue;
    const double gap = field.gap(candidate.score);
    if (gap <= widest && candidate.ahead_of(field.cut)) sum += table.weight(gap);
  }
  return sum;
}

}  // namespace drywood
