#include "model/expert_router.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/exact_math.hpp"

namespace drywood {
namespace {

/// Takes NaN for the least argument, and keeps the result's float clear of subnormals.
double bounded_exp(double x) { return exact::exp(std::min(60.0, std::max(-60.0, x))); }

double sigmoid(double x) { return 1 / (1 + bounded_exp(-x)); }

}  // namespace

ExpertRouter::ExpertRouter(const ModelConfig& config, std::size_t max_rows) {
  std::size_t count = 0;
  std::size_t used = 0;
  for (const LayerSpec& layer : config.layers) {
    count = std::max(count, layer.experts.count);
    used = std::max(used, layer.experts.used);
  }
  choices_.resize(max_rows * used);
  rows_.resize(max_rows * used);
  ranks_.resize(count);
  starts_.resize(count);
  groups_.reserve(count);
}

void ExpertRouter::choose(const ExpertsSpec& spec, const LayerWeights& weights, const float* logits,
                          std::span<Choice> out) {
  const std::span ranks(ranks_.data(), spec.count);
  for (std::size_t e = 0; e < spec.count; ++e) {
    float rank = spec.sigmoid ? static_cast<float>(sigmoid(logits[e])) : logits[e];
    if (spec.selection_bias) rank += weights.selection_bias[e];
    // Even a NaN ranks above the experts that are taken, so the choices always differ.
    ranks[e] = std::max(std::numeric_limits<float>::lowest(), rank);
  }
  for (Choice& choice : out) {
    const auto best = std::ranges::max_element(ranks);
    choice.expert = static_cast<std::uint32_t>(best - ranks.begin());
    *best = -std::numeric_limits<float>::infinity();
  }
  const double top = logits[out.front().expert];
  const auto score = [&](std::size_t e) {
    return spec.sigmoid ? sigmoid(logits[e]) : bounded_exp(logits[e] - top);
  };
  double sum = spec.sigmoid ? 1e-6 : 0;
  for (Choice& choice : out) sum += choice.weight = static_cast<float>(score(choice.expert));
  if (spec.unnormalized) {
    sum = spec.sigmoid ? 1 : 0;
    for (std::size_t e = 0; e < spec.count && !spec.sigmoid; ++e) sum += score(e);
  }
  for (Choice& choice : out) {
    const float factor = spec.own_norms ? weights.expert_scales[choice.expert] : spec.scale;
    choice.weight = static_cast<float>(choice.weight / sum) * factor;
  }
}

std::span<const ExpertRows> ExpertRouter::route(const ExpertsSpec& spec,
                                                const LayerWeights& weights,
                                                std::span<const float> logits) {
  const std::size_t rows = logits.size() / spec.count;
  const std::span choices(choices_.data(), rows * spec.used);
  for (std::size_t r = 0; r < rows; ++r) {
    choose(spec, weights, &logits[r * spec.count], choices.subspan(r * spec.used, spec.used));
  }
  // A counting sort, which keeps each expert's rows in order.
  std::ranges::fill(starts_, 0);
  for (const Choice& choice : choices) ++starts_[choice.expert];
  groups_.clear();
  for (std::size_t e = 0, first = 0; e < spec.count; ++e) {
    const std::size_t count = std::exchange(starts_[e], first);
    if (count == 0) continue;
    const ExpertWeights& expert = weights.experts[e];
    groups_.push_back({&expert.gate, &expert.up, &expert.down, {&rows_[first], count}});
    first += count;
  }
  for (std::size_t i = 0; i < choices.size(); ++i) {
    rows_[starts_[choices[i].expert]++] = {static_cast<std::uint32_t>(i / spec.used),
                                           choices[i].weight};
  }
  return groups_;
}

}  // namespace drywood
