// What a model's publisher forbids or favours, whatever the request asks for.
#pragma once

#include <cstddef>
#include <vector>

#include "drywood/tokenizer.hpp"

namespace drywood {

/// Adds `bias` to the logit of the last of `tokens` whenever the context ends with the others.
struct SequenceBias {
  std::vector<Token> tokens;  ///< Not empty.
  float bias = 0;             ///< Finite, or minus infinity to rule the token out.
};

/// The keys of generation_config.json that edit logits, with their meanings in transformers.
/// Every id is below the model's vocabulary size.
struct TokenRules {
  std::vector<Token> suppress_tokens;
  std::vector<Token> begin_suppress_tokens;  ///< Ruled out as a reply's first token.
  std::vector<SequenceBias> sequence_bias;   ///< Also holds `bad_words_ids`.
  std::size_t no_repeat_ngram_size = 0;      ///< 0 is off.
  /// The model's stop tokens are ruled out until the reply has this many tokens.
  std::size_t min_new_tokens = 0;
  std::size_t min_length = 0;  ///< The same for the prompt and the reply together.
};

}  // namespace drywood
