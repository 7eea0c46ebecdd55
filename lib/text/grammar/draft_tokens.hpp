// Splits text that is expected to come into the tokens that a model would write for it.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "grammar/vocabulary.hpp"

namespace drywood::grammar {

/// How far ahead to look for each draft token.
constexpr std::size_t draft_bytes_per_token = 16;
constexpr std::size_t max_draft_tokens = 256;

/// The tokens that `text` has when it follows `before`.
std::vector<Token> tokens_after(const Tokenizer& tokenizer, const Vocabulary& vocabulary,
                                std::string_view before, std::string_view text);

}  // namespace drywood::grammar
