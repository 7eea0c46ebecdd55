#include "drywood/sampler.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <random>
#include <vector>

#include "base/access.hpp"
#include "base/cpu.hpp"
#include "base/error.hpp"
#include "base/exact_math.hpp"
#include "sampling/race.hpp"
#include "sampling/scratch.hpp"
#include "sampling/weight_table.hpp"

namespace drywood {
namespace {

constexpr std::size_t max_sampler_vocabulary = std::size_t{1} << 22;
constexpr float largest_float = std::numeric_limits<float>::max();

void require_option(bool valid, std::string_view name, std::string_view range, float found) {
  if (!valid) fail(ErrorCode::invalid_argument, "{}: expected {}, found {}", name, range, found);
}

// Small enough for a double, which is all that many readers of JSON have.
std::uint64_t fresh_seed() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>(0, (std::uint64_t{1} << 53) - 1)(device);
}

SamplingOptions resolve_options(const SamplingOptions& options, const SamplingOptions& defaults) {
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

}  // namespace

struct detail::SamplerImpl {
  SamplerImpl(std::size_t size, const SamplingOptions& resolved,
              std::shared_ptr<SamplerScratch> shared)
      : vocabulary(size), options(resolved), scratch(std::move(shared)) {
    if (*options.temperature != 0 && *options.top_k != 0 && *options.top_k < size) {
      candidates = 2 * *options.top_k + SamplerScratch::spare_candidates;
    }
    if (penalizes() && scratch->penalized.size() < size) scratch->penalized.resize(size);
    if (scratch->highest.size() < candidates) scratch->highest = std::vector<float>(candidates);
  }

  bool penalizes() const noexcept { return *options.repetition_penalty != 1; }

  Token sample(std::span<const float> logits, std::span<const Token> context) {
    if (logits.size() != vocabulary) {
      fail(ErrorCode::invalid_argument, "logits: expected {} values, found {}", vocabulary,
           logits.size());
    }
    const std::span<const float> scores = penalizes() ? penalize(logits, context) : logits;
    const Candidate leader = find_leader(scores);
    if (!std::isfinite(leader.score)) {
      fail(ErrorCode::invalid_argument,
           "logits: expected a finite maximum and no NaN, found {} for token {}", leader.score,
           leader.token);
    }
    if (*options.temperature == 0) return leader.token;
    const Candidate cut = candidates == 0 ? cut_below() : cut_below(top_k_floor(scores));
    return draw({scores, leader, 1 / static_cast<double>(*options.temperature), cut},
                Noise(*options.seed, context.size()));
  }

  std::span<const float> penalize(std::span<const float> logits, std::span<const Token> context) {
    const std::span<float> penalized(scratch->penalized.data(), vocabulary);
    std::copy(logits.begin(), logits.end(), penalized.begin());
    const float penalty = *options.repetition_penalty;
    for (const Token token : context) {
      const auto i = static_cast<std::size_t>(token);
      if (i >= vocabulary || !std::isfinite(logits[i])) continue;
      // From the raw logit, so that a token pays once however often it came.
      const float score = logits[i] < 0 ? logits[i] * penalty : logits[i] / penalty;
      penalized[i] = std::clamp(score, -largest_float, largest_float);
    }
    return penalized;
  }

  /// The k-th highest score. It is a value, so the order in which ties land does not matter.
  float top_k_floor(std::span<const float> scores) {
    const std::size_t k = *options.top_k;
    const std::span<float> highest(scratch->highest.data(), candidates);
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

  /// Top-p needs no sorting: a winner inside the nucleus would also have won among the nucleus
  /// alone, and one outside it takes with it all that rank lower.
  Token draw(const Field& all, const Noise& noise) const {
    const double min_p_gap = *options.min_p > 0 ? -exact::log(*options.min_p) : max_score_gap;
    const double widest = std::min(min_p_gap, max_score_gap);
    const Candidate winner = race(all, widest, noise);
    if (*options.top_p == 1 || winner.token == all.leader.token) return winner.token;

    Field ahead = all;
    ahead.cut = winner;
    double weight_ahead = total_weight(ahead, max_score_gap);
    // The few likely tokens give a lower bound on the total, which usually suffices.
    constexpr double likely_gap = 7;
    if (weight_ahead < *options.top_p * total_weight(all, likely_gap)) return winner.token;
    const double nucleus = *options.top_p * total_weight(all, max_score_gap);
    while (weight_ahead >= nucleus) {
      ahead.cut = race(ahead, widest, noise);
      weight_ahead = total_weight(ahead, max_score_gap);
    }
    return ahead.cut.token;
  }

  std::size_t vocabulary;
  SamplingOptions options;
  std::shared_ptr<SamplerScratch> scratch;
  std::size_t candidates = 0;  // Room for top-k; 0 if it is off.
};

Sampler make_sampler(std::size_t vocabulary, const SamplingOptions& options,
                     std::shared_ptr<SamplerScratch> scratch, const SamplingOptions& defaults) {
  if (vocabulary == 0 || vocabulary > max_sampler_vocabulary) {
    fail(ErrorCode::invalid_argument, "vocabulary: expected 1 to {} tokens, found {}",
         max_sampler_vocabulary, vocabulary);
  }
  const FloatMode mode;
  return Access::make<Sampler>(std::make_unique<detail::SamplerImpl>(
      vocabulary, resolve_options(options, defaults), std::move(scratch)));
}

Result<Sampler> Sampler::create(std::size_t vocabulary, const SamplingOptions& options,
                                const SamplingOptions& defaults) {
  return guard([&] {
    return make_sampler(vocabulary, options, std::make_shared<SamplerScratch>(), defaults);
  });
}

Sampler::Sampler(std::unique_ptr<detail::SamplerImpl> impl) noexcept : impl_(std::move(impl)) {}
Sampler::Sampler(Sampler&&) noexcept = default;
Sampler& Sampler::operator=(Sampler&&) noexcept = default;
Sampler::~Sampler() = default;

Result<Token> Sampler::sample(std::span<const float> logits, std::span<const Token> context) {
  return guard([&] {
    if (!impl_) fail(ErrorCode::invalid_argument, "this Sampler has been moved from");
    const FloatMode mode;
    return impl_->sample(logits, context);
  });
}

const SamplingOptions& Sampler::options() const noexcept {
  static constexpr SamplingOptions moved_from{};
  return impl_ ? impl_->options : moved_from;
}

}  // namespace drywood
