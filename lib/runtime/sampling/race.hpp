// The Gumbel-max draw: each token adds its own noise to its score, and the highest sum wins.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "drywood/tokenizer.hpp"

namespace drywood {

struct Candidate {
  float score;
  Token token;

  /// The rank order: higher score first, then lower id.
  bool ahead_of(const Candidate& other) const noexcept {
    return score > other.score || (score == other.score && token < other.token);
  }
};

/// The cut that keeps every score of at least `floor`.
constexpr Candidate cut_below(float floor = std::numeric_limits<float>::lowest()) noexcept {
  return {floor, std::numeric_limits<Token>::max()};
}

/// Calls `visit(candidate)`, by ascending id, for each score that is NaN or at least `floor`, which
/// `visit` may raise. Most blocks of a vocabulary have none, and vectors find that out quickly.
template <class Visit>
void for_each_reaching(std::span<const float> scores, const float& floor, const Visit& visit) {
  constexpr std::size_t block = 64;
  for (std::size_t begin = 0; begin < scores.size(); begin += block) {
    const std::size_t end = std::min(begin + block, scores.size());
    if (end - begin == block) {
      int all_below = -1;
      for (const float score : scores.subspan(begin).first<block>())
        all_below &= score < floor ? -1 : 0;
      if (all_below != 0) continue;
    }
    for (std::size_t i = begin; i < end; ++i) {
      if (!(scores[i] < floor)) visit(Candidate{scores[i], static_cast<Token>(i)});
    }
  }
}

/// The first in rank order, or the first NaN if there is one.
Candidate find_leader(std::span<const float> scores) noexcept;

/// The k-th highest of the finite scores, or the lowest float if there are fewer. `room` must hold
/// more than `k` values, and twice as many makes it fast.
float kth_highest(std::span<const float> scores, std::size_t k, std::span<float> room) noexcept;

/// The tokens that are still in the draw.
struct Field {
  std::span<const float> scores;  ///< Of the whole vocabulary.
  Candidate leader;
  double inverse_temperature;
  Candidate cut;  ///< Only tokens ahead of this are in.

  /// How far a score lies below the leader's, after the temperature.
  double gap(float score) const noexcept {
    return (static_cast<double>(leader.score) - score) * inverse_temperature;
  }

  /// Any lower score has a wider gap than this, whatever the rounding.
  float score_at(double gap) const noexcept {
    constexpr double most = std::numeric_limits<float>::max();
    return static_cast<float>(
        std::clamp(leader.score - (gap + 1e-6) / inverse_temperature, -most, most));
  }
};

/// The noise at one position of one text. It knows nothing of the model, so two models can share
/// it.
class Noise {
 public:
  Noise(std::uint64_t seed, std::size_t position) noexcept
      : key_(mix(mix(seed + stride) + stride * position)) {}

  std::uint64_t bits(Token token) const noexcept {
    return mix(key_ + stride * (static_cast<std::uint64_t>(token) + 1));
  }

  /// A standard Gumbel variate, which is larger for smaller `bits`.
  static double gumbel(std::uint64_t bits) noexcept;

  /// More than `gumbel` of bits with so many leading zeros, as -log(1 - u) >= u >= 2^-(zeros + 1).
  static constexpr double bound(int zeros) noexcept { return 0.7 * (zeros + 1); }

 private:
  // The increment and the output function of SplitMix64.
  static constexpr std::uint64_t stride = 0x9E3779B97F4A7C15;
  static std::uint64_t mix(std::uint64_t x) noexcept {
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
    x = (x ^ x >> 27) * 0x94D049BB133111EB;
    return x ^ x >> 31;
  }

  std::uint64_t key_;
};

/// The winner among the leader and the tokens with a gap of at most `widest`.
Candidate race(const Field& field, double widest, const Noise& noise) noexcept;

/// The sum of exp(-gap), by ascending id, over gaps of at most `widest` <= `max_score_gap`.
double total_weight(const Field& field, double widest) noexcept;

}  // namespace drywood
