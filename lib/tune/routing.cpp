#include "tune/routing.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

#include "tune/row_math.hpp"

namespace drywood::tune {

std::size_t number_of(const ExpertRows& expert, std::span<const ExpertWeights> all) {
  const auto gate_of = [](const ExpertWeights& weights) { return &weights.gate; };
  return static_cast<std::size_t>(std::ranges::lower_bound(all, expert.gate, {}, gate_of) -
                                  all.begin());
}

// A weight is its expert's score over a sum of scores, so `d_scores` is the gradient by the score's
// logarithm, apart from its effect on that sum.
void route_backward(const ExpertsSpec& spec, std::span<const float> logits, const float* chosen,
                    const float* d_scores, float* d_logits) {
  const std::size_t count = spec.count;
  std::vector<float> scores(count);
  for (std::size_t at = 0; at < logits.size(); at += count) {
    scores.assign(&logits[at], &logits[at] + count);
    spec.sigmoid ? activate(Activation::sigmoid, &logits[at], nullptr, count, scores.data())
                 : softmax(scores.data(), count);
    const float total = std::accumulate(d_scores + at, d_scores + at + count, 0.0F);
    const float sum = dot(scores.data(), chosen + at, count) + 1e-30F;
    for (std::size_t e = 0; e < count; ++e) {
      const float of_all = spec.sigmoid ? 0 : scores[e];
      const float share = spec.unnormalized ? of_all : chosen[at + e] * scores[e] / sum;
      d_logits[at + e] += (d_scores[at + e] - share * total) * (spec.sigmoid ? 1 - scores[e] : 1);
    }
  }
}

}  // namespace drywood::tune
