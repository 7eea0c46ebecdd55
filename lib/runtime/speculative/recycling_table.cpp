#include "speculative/recycling_table.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/hash.hpp"
#include "sampling/race.hpp"

namespace drywood::speculative {
namespace {

// The share of a new prediction in the moving average.
constexpr float recycling_rate = 0.3F;

std::uint64_t context_hash(std::span<const Token> context, std::size_t length) noexcept {
  return hash64(std::as_bytes(context.last(std::min(length, context.size()))));
}

std::array<Candidate, 3> three_highest(std::span<const float> logits) noexcept {
  float floor = std::numeric_limits<float>::lowest();
  std::array<Candidate, 3> best;
  best.fill({floor, 0});
  for_each_reaching(logits, floor, [&](Candidate next) {
    for (Candidate& kept : best) {
      if (next.score > kept.score) std::swap(next, kept);
    }
    floor = best[2].score;
  });
  return best;
}

}  // namespace

void RecyclingTable::record(std::span<const Token> context,
                            std::span<const float> logits) noexcept {
  std::array<Candidate, 3> best = three_highest(logits);
  const float highest = best[0].score;
  float total = 0;
  for (Candidate& each : best) total += each.score = std::exp(each.score - highest);
  // Logits that are not finite give either no leader or no total.
  if (highest == std::numeric_limits<float>::lowest() || !(total >= 1)) return;
  for (const std::size_t length : {1U, 2U}) {
    Followers followers = find(context, length);
    for (Follower& old : followers) {
      old.weight = static_cast<std::uint8_t>((1 - recycling_rate) * static_cast<float>(old.weight));
    }
    for (const auto& [score, token] : best) {
      const auto added = static_cast<std::uint32_t>(255 * recycling_rate * score / total);
      const auto id = static_cast<std::uint32_t>(token);
      Follower* place = followers.data();  // Its own, or else the weakest.
      for (Follower& old : followers) {
        if (place->token != id && (old.token == id || old.weight < place->weight)) place = &old;
      }
      const std::uint32_t weight = added + (place->token == id ? place->weight : 0U);
      if (weight > place->weight) *place = {id & 0xFFFFFFU, std::min(weight, 255U)};
    }
    const std::uint64_t hash = context_hash(context, length);
    entries_[hash >> (64 - index_bits)] = {static_cast<std::uint32_t>(hash), followers};
  }
}

RecyclingTable::Followers RecyclingTable::find(std::span<const Token> context,
                                               std::size_t length) const noexcept {
  const std::uint64_t hash = context_hash(context, length);
  const Entry& entry = entries_[hash >> (64 - index_bits)];
  return entry.check == static_cast<std::uint32_t>(hash) ? entry.followers : Followers{};
}

}  // namespace drywood::speculative
