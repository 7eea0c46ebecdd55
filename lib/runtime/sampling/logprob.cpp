#include "sampling/logprob.hpp"

#include <cmath>
#include <limits>

#include "base/cpu.hpp"
#include "base/exact_math.hpp"
#include "sampling/race.hpp"
#include "sampling/weight_table.hpp"

namespace drywood {

float log_probability(std::span<const float> logits, Token token) noexcept {
  constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();
  const auto index = static_cast<std::size_t>(token);
  if (index >= logits.size()) return not_a_number;
  const FloatMode mode;
  const Field field{logits, find_leader(logits), 1, cut_below()};
  if (!std::isfinite(field.leader.score)) return not_a_number;
  const double result =
      0 - field.gap(logits[index]) - exact::log(total_weight(field, max_score_gap));
  return result < std::numeric_limits<float>::lowest() ? -std::numeric_limits<float>::infinity()
                                                       : static_cast<float>(result);
}

}  // namespace drywood
