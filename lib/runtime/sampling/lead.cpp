#include "sampling/lead.hpp"

#include <bit>

#include "base/cpu.hpp"
#include "sampling/weight_table.hpp"

namespace drywood {

double lead_of(std::span<const float> logits, Token winner, float temperature,
               const Noise& noise) noexcept {
  constexpr double close = 5;  // A token further behind would add under 1%.
  const FloatMode mode;
  const WeightTable& table = WeightTable::get();
  const auto noisy = [&](Token token) {
    const double logit = logits[static_cast<std::size_t>(token)];
    return temperature == 0 ? logit : logit + temperature * Noise::gumbel(noise.bits(token));
  };
  const double best = noisy(winner);
  double total = 1;
  for (Token token = 0; static_cast<std::size_t>(token) < logits.size(); ++token) {
    const double bound =
        temperature == 0 ? 0 : temperature * Noise::bound(std::countl_zero(noise.bits(token)));
    if (logits[static_cast<std::size_t>(token)] + bound < best - close || token == winner) continue;
    if (const double gap = best - noisy(token); gap >= 0 && gap <= close)
      total += table.weight(gap);
  }
  return 1 / total;
}

}  // namespace drywood
