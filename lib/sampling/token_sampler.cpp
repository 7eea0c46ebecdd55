#include "sampling/token_sampler.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <random>
#include <utility>

#include "base/cpu.hpp"
#include "base/error.hpp"
#include "base/exact_math.hpp"
#include "sampling/weight_table.hpp"

namespace drywood {
namespace {

constexpr float largest_float = std::numeric_limits<float>::max();

void require_option(bool valid, std::string_view name, std::string_view range, float found) {
  if (!valid) fail(ErrorCode::invalid_argument, "{}: expected {}, found {}", name, range, found);
}

// Small enough for a double, which is all that many readers of JSON have.
std::uint64_t fresh_seed() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>(0, (std::uint64_t{1} << 53) - 1)(device);
}

}  // namespace

SamplingOptions resolve_sampling(const SamplingOptions& options, const SamplingOptions& defaults) {
  const FloatMode mode;
  const float temperature = options.temperature.value_or(defaults.temperature.value_or(0));
  const std::size_t top_k = options.top_k.value_or(defaults.top_k.value_or(0));
  const float top_p = options.top_p.value_or(defaults.top_p.value_or(1));
  const float min_p = options.min_p.value_or(defaults.min_p.value_or(0));
  const float penalty =
      options.repetition_penalty.value_or(defaults.repetition_penalty.value_or(1));
  require_option(temperature >= 0 && temperature <= largest_float, "temperature",
                 "a finite number of 0 or more", temperature);
  require_option(top_p > 0 && top_p <= 1, "top_p", "a number above 0 and up to 1 (1 is off)",
                 top_p);
  require_option(min_p >= 0 && min_p <= 1, "min_p", "a number from 0 to 1 (0 is off)", min_p);
  require_option(penalty > 0 && penalty <= largest_float, "repetition_penalty",
                 "a finite number above 0 (1 is off)", penalty);
  const auto seed = options.seed ? options.seed : defaults.seed;
  return {temperature, top_k, top_p, min_p, penalty, seed ? *seed : fresh_seed()};
}

TokenSampler::TokenSampler(std::size_t vocabulary, const SamplingOptions& options,
                           ProcessorChain processors, std::shared_ptr<SamplerScratch> scratch)
    : vocabulary_(vocabulary),
      options_(options),
      processors_(std::move(processors)),
      scratch_(std::move(scratch)) {
  if (*options.temperature != 0 && *options.top_k != 0 && *options.top_k < vocabulary) {
    candidates_ = 2 * *options.top_k + SamplerScratch::spare_candidates;
  }
  if (!processors_.empty() && scratch_->processed.size() < vocabulary) {
    scratch_->processed.resize(vocabulary);
  }
  if (scratch_->highest.size() < candidates_) scratch_->highest = std::vector<float>(candidates_);
}

Token TokenSampler::sample(std::span<const float> logits, std::span<const Token> context) {
  const std::span<const float> scores = processors_.empty() ? logits : process(logits, context);
  const Candidate leader = find_leader(scores);
  if (!std::isfinite(leader.score)) {
    fail(ErrorCode::invalid_argument,
         "logits: expected a finite maximum and no NaN, found {} for token {}", leader.score,
         leader.token);
  }
  if (*options_.temperature == 0) return leader.token;
  const Candidate cut = candidates_ == 0 ? cut_below() : cut_below(top_k_floor(scores));
  return draw({scores, leader, 1 / static_cast<double>(*options_.temperature), cut},
              Noise(*options_.seed, context.size()));
}

void TokenSampler::roll_back(std::size_t size) noexcept {
  if (size >= advanced_) return;
  for (const auto& processor : processors_) processor->roll_back(size);
  advanced_ = size;
}

std::span<const float> TokenSampler::process(std::span<const float> logits,
                                             std::span<const Token> context) {
  roll_back(context.size());
  const std::span<float> scores(scratch_->processed.data(), logits.size());
  std::ranges::copy(logits, scores.begin());
  const std::size_t first = std::exchange(advanced_, context.size());
  for (const auto& processor : processors_) {
    processor->advance(context, first);
    processor->apply(scores, context);
  }
  return scores;
}

// The k-th highest score. It is a value, so the order in which ties land does not matter.
float TokenSampler::top_k_floor(std::span<const float> scores) {
  const std::size_t k = *options_.top_k;
  const std::span<float> highest(scratch_->highest.data(), candidates_);
  float floor = -largest_float;
  std::size_t count = 0;
  const auto keep_k = [&] {
    float* const first = highest.data();
    std::nth_element(first, first + (k - 1), first + count, std::greater<>());
    floor = highest[k - 1];
    count = k;
  };
  for (const float score : scores) {
    if (score <= floor) continue;
    highest[count++] = score;
    if (count == highest.size()) keep_k();
  }
  if (count >= k) keep_k();
  return floor;
}

// Top-p needs no sorting: a winner inside the nucleus would also have won among the nucleus
// alone, and one outside it takes with it all that rank lower.
Token TokenSampler::draw(const Field& all, const Noise& noise) const {
  const double min_p_gap = *options_.min_p > 0 ? -exact::log(*options_.min_p) : max_score_gap;
  const double widest = std::min(min_p_gap, max_score_gap);
  const Candidate winner = race(all, widest, noise);
  if (*options_.top_p == 1 || winner.token == all.leader.token) return winner.token;

  Field ahead = all;
  ahead.cut = winner;
  double weight_ahead = total_weight(ahead, max_score_gap);
  // The few likely tokens give a lower bound on the total, which usually suffices.
  constexpr double likely_gap = 7;
  if (weight_ahead < *options_.top_p * total_weight(all, likely_gap)) return winner.token;
  const double nucleus = *options_.top_p * total_weight(all, max_score_gap);
  while (weight_ahead >= nucleus) {
    ahead.cut = race(ahead, widest, noise);
    weight_ahead = total_weight(ahead, max_score_gap);
  }
  return ahead.cut.token;
}

}  // namespace drywood
