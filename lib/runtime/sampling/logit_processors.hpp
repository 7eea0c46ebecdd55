// The edits that are made to a row of logits before a token is drawn from it.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "drywood/sampler.hpp"
#include "sampling/token_rules.hpp"

namespace drywood {

/// One link of a sampler's chain. It follows a growing run of tokens, the context, so that a step
/// costs no more for a long context than for a short one. Only its constructor allocates.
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
};

using ProcessorChain = std::vector<std::unique_ptr<LogitProcessor>>;

/// What the processors of one reply are made from.
struct ProcessorSettings {
  std::size_t vocabulary = 0;
  std::size_t prompt_size = 0;
  std::size_t max_size = 0;              ///< The longest context that they will see.
  SamplingOptions sampling{};            ///< Every field is set.
  const TokenRules* rules = nullptr;     ///< If set, it must outlive the processors.
  std::span<const Token> stop_tokens{};  ///< The same holds for these.
};

/// The processors that have any effect, in the order in which transformers runs them.
ProcessorChain make_processors(const ProcessorSettings& settings);

}  // namespace drywood
