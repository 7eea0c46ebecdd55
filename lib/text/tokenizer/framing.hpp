// The special tokens and token types that an encoder expects around one text or a pair of texts.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "drywood/tokenizer.hpp"

namespace drywood {

struct FramedTokens {
  std::vector<Token> ids;
  std::vector<std::uint8_t> types;  ///< One for each id.
};

/// How many tokens the frame adds. For a pair, it throws `unsupported` if the tokenizer has no
/// template for pairs.
std::size_t frame_size(const Tokenizer& tokenizer, bool pair);

/// The texts are ids as `Tokenizer::encode` gives them by default.
void append_framed(const Tokenizer& tokenizer, std::span<const Token> text, FramedTokens& out);
void append_framed(const Tokenizer& tokenizer, std::span<const Token> first,
                   std::span<const Token> second, FramedTokens& out);

/// How many tokens of two texts to keep, so that together they have at most `room`. This is the
/// rule `longest_first` of the `tokenizers` library.
std::pair<std::size_t, std::size_t> cut_longest_first(std::size_t first, std::size_t second,
                                                      std::size_t room) noexcept;

}  // namespace drywood
