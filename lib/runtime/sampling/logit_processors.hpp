// The edits that are made to a row of logits before a token is drawn from it.
#pragma once

#include <cstddef>
#include <limits>
#include <memory>
#include <span>
#include <vector>

#include "drywood/request.hpp"
#include "sampling/token_rules.hpp"

namespace drywood {

namespace grammar {
class TokenMatcher;
}
namespace turn {
class TurnScanner;
}

/// One link of a sampler's chain. It follows a growing run of tokens, the context, so that a step
/// costs no more for a long context than for a short one.
class LogitProcessor {
 public:
  virtual ~LogitProcessor() = default;

  /// Edits the logits of the token that follows `context`, all of which it has advanced over. A
  /// draft model's row may be shorter than the vocabulary.
  virtual void apply(std::span<float> logits, std::span<const Token> context) = 0;
  /// Takes in the tokens of `context` from `first` on.
  virtual void advance(std::span<const Token> /*context*/, std::size_t /*first*/) {}
  /// Forgets all but the first `size` tokens, as after a rejected draft or before an audit.
  virtual void roll_back(std::size_t /*size*/) noexcept {}

  /// False if the next token must not be this one, so that it is not worth drafting.
  virtual bool allows(Token /*token*/) { return true; }
  /// Whether nothing may follow if this is the next token, so that the reply ends with it.
  virtual bool ends_with(Token /*token*/) { return false; }

 protected:
  static void rule_out(std::span<float> logits, Token token) noexcept {
    const auto index = static_cast<std::size_t>(token);
    if (index < logits.size()) logits[index] = -std::numeric_limits<float>::infinity();
  }
};

using ProcessorChain = std::vector<std::unique_ptr<LogitProcessor>>;

/// What a request asks of its logits, beside its `SamplingOptions`.
struct LogitOptions {
  std::vector<LogitBias> bias{};
  std::size_t min_tokens = 0;
  decltype(GenerateOptions::process_logits) host{};
  /// The request's own, which stands at the start of the reply.
  std::shared_ptr<grammar::TokenMatcher> constraint{};
  /// For DRY: the tokens that no repeat reaches across.
  std::shared_ptr<const std::vector<bool>> sequence_breakers{};
  /// Set only if the reasoning has a budget.
  std::shared_ptr<const turn::TurnScanner> turn{};
  std::size_t reasoning_budget = 0;
};

/// What the processors of one reply are made from. All that it points to must outlive them.
struct ProcessorSettings {
  std::size_t vocabulary = 0;
  std::size_t prompt_size = 0;
  std::size_t max_size = 0;    ///< The longest context that they will see.
  SamplingOptions sampling{};  ///< Every field is set.
  const TokenRules* rules = nullptr;
  std::span<const Token> stop_tokens{};
  const LogitOptions* request = nullptr;
};

/// The processors that have any effect, in the order of transformers, with the constraint last.
/// Only it, a budget and the host's own processor allocate once they have been made.
ProcessorChain make_processors(const ProcessorSettings& settings);

}  // namespace drywood
