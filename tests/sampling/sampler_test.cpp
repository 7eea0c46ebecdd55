#include "drywood/sampler.hpp"

#include <algorithm>
#include <cfenv>
#include <cmath>
#include <limits>
#include <random>
#include <set>
#include <vector>

#include "base/cpu.hpp"
#include "format/json.hpp"
#include "sampling/logprob.hpp"
#include "sampling/race.hpp"
#include "support/test.hpp"

namespace drywood {
namespace {

using test::require_error;
using Logits = std::vector<float>;
using Tokens = std::vector<Token>;

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float quiet_nan = std::numeric_limits<float>::quiet_NaN();

Token draw_once(const Logits& logits, const SamplingOptions& options, const Tokens& context = {}) {
  return unwrap(unwrap(Sampler::create(logits.size(), options)).sample(logits, context));
}

template <class T>
std::vector<T> numbers(const JsonField& field) {
  std::vector<T> values;
  for (const JsonField& item : field.items()) values.push_back(static_cast<T>(item.number()));
  return values;
}

// Sorts, filters and gives every survivor its noise.
Token draw_slowly(const Logits& logits, const SamplingOptions& options) {
  std::vector<Candidate> ranked;
  for (const float logit : logits) ranked.push_back({logit, static_cast<Token>(ranked.size())});
  std::sort(ranked.begin(), ranked.end(), [](auto a, auto b) { return a.ahead_of(b); });
  const float floor = ranked[std::min(*options.top_k - 1, ranked.size() - 1)].score;
  while (ranked.back().score < floor) ranked.pop_back();
  const auto scaled = [&](Candidate candidate) {
    return (static_cast<double>(candidate.score) - ranked[0].score) / *options.temperature;
  };
  double total = 0;
  for (const Candidate candidate : ranked) total += std::exp(scaled(candidate));
  const Noise noise(*options.seed, 0);
  std::pair<double, Token> best{-infinity, 0};
  double ahead = 0;
  for (const Candidate candidate : ranked) {
    if (ahead >= *options.top_p * total || std::exp(scaled(candidate)) < *options.min_p) break;
    ahead += std::exp(scaled(candidate));
    const double sum = scaled(candidate) + Noise::gumbel(noise.bits(candidate.token));
    best = std::max(best, {sum, candidate.token});
  }
  return best.second;
}

TEST_CASE("the survivors are those of transformers, and seeded draws are pinned") {
  const Json golden = read_json_file("sampling/golden.json");
  const auto cases = JsonField(golden, "golden.json").items();
  REQUIRE(cases.size() == 16);
  for (const JsonField& one : cases) {
    INFO(one.where());
    const auto real = [&](const char* key) { return static_cast<float>(one[key].number()); };
    SamplingOptions options{real("temperature"), one["top_k"].integer(0, 100), real("top_p"),
                            real("min_p"), real("repetition_penalty")};
    const auto logits = numbers<float>(one["logits"]);
    const auto context = numbers<Token>(one["context"]);
    Tokens draws;
    for (std::uint64_t seed = 0; seed < 4000; ++seed) {
      options.seed = seed;
      draws.push_back(draw_once(logits, options, context));
    }
    const std::set<Token> seen(draws.begin(), draws.end());
    CHECK(Tokens(seen.begin(), seen.end()) == numbers<Token>(one["kept"]));
    draws.resize(16);
    CHECK(draws == numbers<Token>(one["draws"]));
  }
}

TEST_CASE("draws follow the softmax, across positions and across seeds") {
  const Logits logits{0.5F, -1, 2, 0, 1.25F, -2.5F, 2, 0.75F, -0.25F, 1};
  constexpr std::size_t draws = 30000;
  const Tokens context(draws);
  auto sampler = unwrap(Sampler::create(logits.size(), {.temperature = 1.5F, .seed = 7}));
  const bool by_position = GENERATE(true, false);
  std::vector<double> counts(logits.size());
  for (std::size_t i = 0; i < draws; ++i) {
    ++counts[by_position ? unwrap(sampler.sample(logits, std::span(context).first(i)))
                         : draw_once(logits, {.temperature = 1.5F, .seed = i})];
  }
  double total = 0;
  for (const float logit : logits) total += std::exp(logit / 1.5);
  double chi_square = 0;
  for (std::size_t i = 0; i < logits.size(); ++i) {
    const double expected = draws * std::exp(logits[i] / 1.5) / total;
    chi_square += (counts[i] - expected) * (counts[i] - expected) / expected;
  }
  CHECK(chi_square < 27.88);  // Nine degrees of freedom, at p = 0.001.
}

TEST_CASE("the shortcuts choose what sorting and a full race choose") {
  std::mt19937 random(3);
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    Logits logits(1 + random() % 600);
    const float spread = 0.01F * static_cast<float>(1 << random() % 8);
    for (float& logit : logits) logit = spread * static_cast<float>(random() % 97);  // Many ties.
    const SamplingOptions options{
        .temperature = seed % 2 == 0 ? 0.7F : 1.9F,
        .top_k = seed % 3 == 0 ? 1 + random() % 200 : 0,
        .top_p = seed % 5 < 3 ? 0.0371F + 0.31F * static_cast<float>(seed % 4) : 1.0F,
        .min_p = seed % 7 == 0 ? 0.2F : 0.0F,
        .seed = seed};
    INFO("seed " << seed);
    REQUIRE(draw_once(logits, options) == draw_slowly(logits, options));
  }
}

TEST_CASE("greedy takes the lowest id on ties, after the penalty") {
  CHECK(draw_once({1, 3, 3, 2}, {}) == 1);
  CHECK(draw_once({1, 3, 3, 2}, {.repetition_penalty = 1.2F}, {1, -5, 99}) == 2);
  CHECK(draw_once({1, 3}, {.repetition_penalty = 2.0F}, {1, 1, 1}) == 1);
  CHECK(draw_once({-1, -1.5F}, {.repetition_penalty = 2.0F}, {0}) == 1);
}

TEST_CASE("extreme values are safe and minus infinity is never drawn") {
  const float huge = std::numeric_limits<float>::max();
  for (const float extreme : {1e-45F, 1.0F, huge}) {
    const SamplingOptions options{extreme, 2, 0.99F, 1e-45F, extreme, 1};
    CHECK(draw_once({-infinity, -huge, -infinity}, options, {0, 1}) == 1);
    CHECK(draw_once({-infinity, huge, -infinity}, options, {0, 1}) == 1);
  }
}

TEST_CASE("options override defaults, and a missing seed is fresh") {
  const auto sampler = unwrap(Sampler::create(4, {.top_k = 0}, {.temperature = 0.5F, .top_k = 9}));
  CHECK(sampler.options().temperature == 0.5F);
  CHECK(sampler.options().top_k == 0U);
  CHECK(sampler.options().top_p == 1.0F);
  CHECK(sampler.options().seed.value() != unwrap(Sampler::create(4, {})).options().seed.value());
  CHECK(sampler.options().seed.value() >> 53 == 0);
}

TEST_CASE("bad options and logits are refused by name") {
  const auto refuse = [](const auto& outcome, std::string_view words) {
    require_error(outcome, ErrorCode::invalid_argument, words);
  };
  refuse(Sampler::create(0, {}), "vocabulary");
  for (const float bad : {-1.0F, infinity, quiet_nan}) {
    refuse(Sampler::create(4, {.temperature = bad}), "temperature");
    refuse(Sampler::create(4, {.top_p = bad}), "top_p");
    refuse(Sampler::create(4, {}, {.min_p = bad}), "min_p");
    refuse(Sampler::create(4, {.repetition_penalty = bad}), "repetition_penalty");
  }
  refuse(Sampler::create(4, {.top_p = 0.0F}), "top_p");
  auto sampler = unwrap(Sampler::create(2, {}));
  refuse(sampler.sample(Logits{1}, {}), "expected 2 values, found 1");
  refuse(sampler.sample(Logits{quiet_nan, 1}, {}), "nan for token 0");
  refuse(sampler.sample(Logits{1, infinity}, {}), "inf for token 1");
  refuse(sampler.sample(Logits{-infinity, -infinity}, {}), "-inf");
  CHECK(unwrap(sampler.sample(Logits{1, 2}, {})) == 1);
}

float log_probability(const Logits& logits, Token token) {
  const FloatMode mode;
  return LogSoftmax(logits)(token);
}

TEST_CASE("log_probability is the log-softmax, whatever the host's rounding mode") {
  std::mt19937 random(5);
  Logits logits(5000);
  double total = 0;
  for (float& logit : logits) {
    logit = static_cast<float>(random() % 60000) / 1000;
    total += std::exp(static_cast<double>(logit));
  }
  for (Token token = 0; token < 20; ++token) {
    const float found = log_probability(logits, token);
    CHECK(std::abs(found - (logits[token] - std::log(total))) < 4e-6);
    std::fesetround(FE_UPWARD);
    const float upward = log_probability(logits, token);
    std::fesetround(FE_TONEAREST);
    CHECK(upward == found);
  }
  CHECK(log_probability(Logits{3, -infinity}, 0) == 0);
  CHECK(log_probability(Logits{3, -infinity}, 1) == -infinity);
  CHECK(std::isnan(log_probability(logits, -1)));
  CHECK(std::isnan(log_probability(Logits{1, quiet_nan}, 0)));
}

}  // namespace
}  // namespace drywood
