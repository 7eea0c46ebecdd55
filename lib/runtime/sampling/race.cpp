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
  float floor = std::numeric_limits<float>::lowest();
  for_each_reaching(scores, floor, [&](const Candidate& candidate) {
    if (candidate.score <= leader.score || std::isnan(leader.score)) return;
    leader = candidate;
    floor = leader.score;
  });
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
  for_each_reaching(scores, floor, [&](const Candidate& candidate) {
    if (!(candidate.score > floor)) return;
    room[count++] = candidate.score;
    if (count == room.size()) keep_k();
  });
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
  float hopeless = field.score_at(Noise::bound(few_zeros) - best);  // Without more zeros than that.
  const float floor = std::max(field.cut.score, field.score_at(widest));
  for_each_reaching(field.scores, floor, [&, noise](const Candidate& candidate) {
    const std::uint64_t bits = noise.bits(candidate.token);
    if (bits >> (63 - few_zeros) != 0 && candidate.score < hopeless) [[likely]] {
      return;
    }
    const double gap = field.gap(candidate.score);
    if (gap > widest || Noise::bound(std::countl_zero(bits)) - gap < best) return;
    if (!candidate.ahead_of(field.cut)) return;
    const double sum = Noise::gumbel(bits) - gap;
    if (sum > best || (sum == best && candidate.token < winner.token)) {
      best = sum;
      winner = candidate;
      hopeless = field.score_at(Noise::bound(few_zeros) - best);
    }
  });
  return winner;
}

double total_weight(const Field& field, double widest) noexcept {
  const WeightTable& table = WeightTable::get();
  double sum = 0;
  const float floor = std::max(field.cut.score, field.score_at(widest));
  for_each_reaching(field.scores, floor, [&](const Candidate& candidate) {
    const double gap = field.gap(candidate.score);
    if (gap <= widest && candidate.ahead_of(field.cut)) sum += table.weight(gap);
  });
  return sum;
}

}  // namespace drywood
