// The chain of logit processors, against transformers and against a fresh chain.
#include <cmath>
#include <limits>

#include "format/json.hpp"
#include "request/fields.hpp"
#include "sampling/token_sampler.hpp"
#include "support/random.hpp"
#include "support/test.hpp"

namespace drywood {
namespace {

constexpr float ruled_out = -std::numeric_limits<float>::infinity();

ProcessorChain every_processor(const SamplingOptions& sampling = {.repetition_penalty = 2.0F}) {
  static const std::vector<Token> stop{0};
  static const TokenRules rules{.suppress_tokens = {6},
                                .begin_suppress_tokens = {7},
                                .sequence_bias = {{{2}, 1.5F}, {{1, 3}, -2}, {{4, 5}, ruled_out}},
                                .no_repeat_ngram_size = 3,
                                .min_new_tokens = 4,
                                .min_length = 7};
  return make_processors({8, 5, 1000, resolve_sampling(sampling), &rules, stop});
}

std::vector<float> processed(const ProcessorChain& chain, std::vector<float> logits,
                             std::span<const Token> context, std::size_t first) {
  for (const auto& processor : chain) {
    processor->advance(context, first);
    processor->apply(logits, context);
  }
  return logits;
}

TEST_CASE("the processors edit logits as those of transformers do") {
  const Json golden = read_json_file("sampling/rules.json");
  const JsonField root(golden, "rules.json");
  const auto floats = [](const JsonField& field) {
    std::vector<float> values;
    for (const JsonField& item : field.items()) {
      values.push_back(item ? static_cast<float>(item.number()) : ruled_out);
    }
    return values;
  };
  std::vector<Token> context;
  for (const float id : floats(root["context"])) context.push_back(static_cast<Token>(id));
  const ProcessorChain chain = every_processor();
  std::size_t size = 5;
  for (const JsonField& row : root["rows"].items()) {
    const auto found = processed(chain, floats(root["logits"]), std::span(context).first(size),
                                 size == 5 ? 0 : size - 1);
    REQUIRE(found == floats(row));
    ++size;
  }
  CHECK(size == 25);
}

TEST_CASE("a chain that advances and rolls back edits as a fresh one does") {
  test::Random random(1);
  const SamplingOptions all{.repetition_penalty = 2.0F,
                            .frequency_penalty = 0.5F,
                            .presence_penalty = 1.0F,
                            .dry_multiplier = 1.0F,
                            .dry_allowed_length = 1};
  const ProcessorChain chain = every_processor(all);
  const std::vector<float> logits = random.reals(8);
  std::vector<Token> context = random.tokens(5, 8);
  processed(chain, logits, context, 0);
  for (int round = 0; round < 500; ++round) {
    const std::size_t kept = 5 + random.below(context.size() - 4);
    context.resize(kept);
    for (const auto& processor : chain) processor->roll_back(kept);
    for (const Token token : random.tokens(random.below(30), 8)) context.push_back(token);
    REQUIRE(processed(chain, logits, context, kept) ==
            processed(every_processor(all), logits, context, 0));
  }
}

TEST_CASE("DRY penalizes each token by the longest repeat that it would extend") {
  constexpr Token breaker = 3;
  LogitOptions request;
  request.sequence_breakers =
      std::make_shared<std::vector<bool>>(std::vector{false, false, false, true});
  test::Random random(2);
  std::size_t penalties = 0;
  for (int round = 0; round < 300; ++round) {
    const std::size_t allowed = 1 + random.below(3);
    const std::vector<Token> context = random.tokens(1 + random.below(60), round % 2 == 0 ? 2 : 4);
    std::vector<float> expected(4);
    for (std::size_t next = 1; next < context.size(); ++next) {
      std::size_t length = 0;
      const auto from_end = [&] { return context[context.size() - 1 - length]; };
      while (length < next && context[next - 1 - length] == from_end() && from_end() != breaker)
        ++length;
      if (length < allowed || context[next] == breaker) continue;
      float& logit = expected[static_cast<std::size_t>(context[next])];
      logit = std::min(logit, -std::ldexp(0.75F, static_cast<int>(length - allowed)));
      ++penalties;
    }
    const SamplingOptions dry{
        .dry_multiplier = 0.75F, .dry_base = 2.0F, .dry_allowed_length = allowed};
    const ProcessorChain chain =
        make_processors({4, 0, 100, resolve_sampling(dry), nullptr, {}, &request});
    REQUIRE(processed(chain, std::vector<float>(4), context, 0) == expected);
  }
  CHECK(penalties > 1000);
}

TEST_CASE("a sampler hands each token of the context to its processors once") {
  struct Counter final : LogitProcessor {
    explicit Counter(std::size_t& total) : count(total) {}
    void apply(std::span<float> /*logits*/, std::span<const Token> /*context*/) override {}
    void advance(std::span<const Token> context, std::size_t first) override {
      count += context.size() - first;
    }
    std::size_t& count;
  };
  std::size_t count = 0;
  ProcessorChain chain;
  chain.push_back(std::make_unique<Counter>(count));
  TokenSampler sampler(2, resolve_sampling({}), std::move(chain),
                       std::make_shared<SamplerScratch>());
  const std::vector<float> logits{0, 1};
  std::vector<Token> context(100);
  for (int i = 0; i < 100; ++i) context.push_back(sampler.sample(logits, context));
  CHECK(count == 199);
}

}  // namespace
}  // namespace drywood
