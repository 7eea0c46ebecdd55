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
  const double top = find_leader(logits).score;
  if (!std::isfinite(top)) return not_a_number;

  const WeightTable& table = WeightTable::get();
  double total = 0;
  for (const float logit : logits) {
    const double gap = top - logit;
    if (gap <= max_score_gap) total += table.weight(gap);
  }
  const double result = (logits[index] - top) - exact::log(total);
  return result < std::numeric_limits<float>::lowest() ? -std::numeric_limits<float>::infinity()
                                                       : static_cast<float>(result);
}

}  // namespace drywood
