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

// Most blocks hold no logit above the third highest so far, and that test is vectorized.
std::array<Candidate, 3> three_highest(std::span<const float> logits) noexcept {
  constexpr std::size_t block = 64;
  std::array<Candidate, 3> best;
  best.fill({std::numeric_limits<float>::lowest(), 0});
  for (std::size_t first = 0; first < logits.size(); first += block) {
    const std::size_t end = std::min(first + block, logits.size());
    const float floor = best[2].score;
    int above = 0;
    for (std::size_t i = first; i < end; ++i) above += logits[i] > floor ? 1 : 0;
    for (std::size_t i = first; above != 0 && i < end; ++i) {
      Candidate next{logits[i], static_cast<Token>(i)};
      for (Candidate& kept : best) {
        if (next.score > kept.score) std::swap(next, kept);
      }
    }
  }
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
