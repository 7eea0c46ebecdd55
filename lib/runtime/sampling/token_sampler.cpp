#include "sampling/token_sampler.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "base/error.hpp"
#include "base/exact_math.hpp"
#include "sampling/weight_table.hpp"

namespace drywood {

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
  if (leader.score == -std::numeric_limits<float>::infinity() &&
      std::isfinite(find_leader(logits).score)) {
    fail(ErrorCode::invalid_argument,
         "every token is ruled out, by the constraint, logit_bias, process_logits or the model's "
         "own rules together");
  }
  if (!std::isfinite(leader.score)) {
    fail(ErrorCode::invalid_argument,
         "logits: expected a finite maximum and no NaN, found {} for token {}", leader.score,
         leader.token);
  }
  if (*options_.temperature == 0) return leader.token;
  const std::span<float> room(scratch_->highest.data(), candidates_);
  const Candidate cut =
      room.empty() ? cut_below() : cut_below(kth_highest(scores, *options_.top_k, room));
  return draw({scores, leader, 1 / static_cast<double>(*options_.temperature), cut},
              Noise(*options_.seed, context.size()));
}

void TokenSampler::roll_back(std::size_t size) noexcept {
  if (size >= advanced_) return;
  for (const auto& processor : processors_) processor->roll_back(size);
  advanced_ = size;
}

void TokenSampler::seek(std::span<const Token> context) {
  roll_back(context.size());
  const std::size_t first = std::exchange(advanced_, context.size());
  try {
    for (const auto& processor : processors_) processor->advance(context, first);
  } catch (...) {
    roll_back(first);
    throw;
  }
}

bool TokenSampler::allows(std::span<const Token> context, Token token) {
  seek(context);
  return std::ranges::all_of(processors_, [&](const auto& link) { return link->allows(token); });
}

bool TokenSampler::ends_with(std::span<const Token> context, Token token) {
  seek(context);
  return std::ranges::any_of(processors_, [&](const auto& link) { return link->ends_with(token); });
}

std::span<const float> TokenSampler::process(std::span<const float> logits,
                                             std::span<const Token> context) {
  seek(context);
  const std::span<float> scores(scratch_->processed.data(), logits.size());
  std::ranges::copy(logits, scores.begin());
  for (const auto& processor : processors_) processor->apply(scores, context);
  return scores;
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
