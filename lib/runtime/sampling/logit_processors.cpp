#include "sampling/logit_processors.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "grammar/token_matcher.hpp"
#include "sampling/constraint_processor.hpp"
#include "sampling/penalties.hpp"
#include "sampling/reasoning_budget.hpp"

namespace drywood {
namespace {

class TokenBiases final : public LogitProcessor {
 public:
  explicit TokenBiases(std::span<const LogitBias> biases) noexcept : biases_(biases) {}

  void apply(std::span<float> logits, std::span<const Token> /*context*/) override {
    for (const auto& [token, bias] : biases_) {
      if (std::cmp_less(token, logits.size())) logits[static_cast<std::size_t>(token)] += bias;
    }
  }

 private:
  std::span<const LogitBias> biases_;
};

class SequenceBiases final : public LogitProcessor {
 public:
  explicit SequenceBiases(std::span<const SequenceBias> biases) noexcept : biases_(biases) {}

  void apply(std::span<float> logits, std::span<const Token> context) override {
    for (const SequenceBias& entry : biases_) {
      const auto lead = std::span(entry.tokens).first(entry.tokens.size() - 1);
      const auto last = static_cast<std::size_t>(entry.tokens.back());
      // Like transformers, this passes over a sequence that is longer than the context.
      if (entry.tokens.size() > context.size() || last >= logits.size()) continue;
      if (std::ranges::equal(lead, context.last(lead.size()))) logits[last] += entry.bias;
    }
  }

 private:
  std::span<const SequenceBias> biases_;
};

/// Rules out tokens for as long as the context is shorter than `until`. If it is given the reply's
/// matcher, it ends at the first tool call, so that a model is never forced into a second.
class SuppressTokens final : public LogitProcessor {
 public:
  SuppressTokens(std::span<const Token> tokens, std::size_t until,
                 const grammar::TokenMatcher* matcher) noexcept
      : tokens_(tokens), until_(until), matcher_(matcher) {}

  void apply(std::span<float> logits, std::span<const Token> context) override {
    if (context.size() >= until_ || (matcher_ != nullptr && matcher_->is_in_calls())) return;
    for (const Token token : tokens_) rule_out(logits, token);
  }

 private:
  std::span<const Token> tokens_;
  std::size_t until_;
  const grammar::TokenMatcher* matcher_;
};

class HostProcessor final : public LogitProcessor {
 public:
  explicit HostProcessor(const LogitOptions& request) noexcept : request_(request) {}

  void apply(std::span<float> logits, std::span<const Token> context) override {
    if (const Status thrown = guard([&] { request_.host(logits, context); }); !thrown) {
      // The fault is the request's, so a router must not count it against the endpoint.
      fail(ErrorCode::invalid_argument, "the process_logits callback threw {}",
           quote(thrown.error().message));
    }
  }

 private:
  const LogitOptions& request_;
};

}  // namespace

ProcessorChain make_processors(const ProcessorSettings& settings) {
  ProcessorChain chain;
  const TokenRules* const rules = settings.rules;
  const LogitOptions* const request = settings.request;
  const grammar::TokenMatcher* const constraint =
      request != nullptr ? request->constraint.get() : nullptr;
  const auto suppress = [&](std::span<const Token> tokens, std::size_t until,
                            const grammar::TokenMatcher* matcher = nullptr) {
    if (tokens.empty() || until <= settings.prompt_size) return;
    chain.push_back(std::make_unique<SuppressTokens>(tokens, until, matcher));
  };
  if (rules != nullptr && !rules->sequence_bias.empty()) {
    chain.push_back(std::make_unique<SequenceBiases>(rules->sequence_bias));
  }
  if (request != nullptr && !request->bias.empty()) {
    chain.push_back(std::make_unique<TokenBiases>(request->bias));
  }
  add_penalties(settings, chain);
  if (rules != nullptr) {
    suppress(settings.stop_tokens,
             std::max(rules->min_length, settings.prompt_size + rules->min_new_tokens), constraint);
    suppress(rules->suppress_tokens, SIZE_MAX);
    suppress(rules->begin_suppress_tokens, settings.prompt_size + 1);
  }
  if (request == nullptr) return chain;
  suppress(settings.stop_tokens, settings.prompt_size + request->min_tokens, constraint);
  if (request->host) chain.push_back(std::make_unique<HostProcessor>(*request));
  if (request->turn) chain.push_back(make_reasoning_budget(settings));
  if (request->constraint) chain.push_back(make_constraint_processor(settings));
  return chain;
}

}  // namespace drywood
