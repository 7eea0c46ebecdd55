// A tokenizer's tokens, indexed for masks. Walking the whole trie takes milliseconds wherever most
// tokens are allowed, so tokens that constraints tend to treat alike are kept as ready-made masks.
//
// - A slice holds the tokens of one simple form, such as a space and lower-case letters. If an
//   automaton takes every text of that form, the slice is allowed whole. The idea is llguidance's.
// - Inside a JSON string that may hold anything, only tokens that close the string need the parser,
//   and only what follows their quote matters. Thousands of them share a few dozen such tails.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/char_set.hpp"
#include "grammar/token_trie.hpp"

namespace drywood::grammar {

/// Token `t` is bit `t % 64` of word `t / 64`.
using Mask = std::span<std::uint64_t>;

inline void allow(Mask mask, Token token) noexcept {
  const auto id = static_cast<std::uint32_t>(token);
  mask[id / 64] |= std::uint64_t{1} << id % 64;
}

inline void set_allowed(Mask mask, Token token, bool allowed) noexcept {
  const auto id = static_cast<std::uint32_t>(token);
  mask[id / 64] &= ~(std::uint64_t{1} << id % 64);
  if (allowed) allow(mask, token);
}

/// Immutable, and safe to share between threads.
class Vocabulary {
 public:
  struct TokenSet {
    std::vector<std::uint64_t> bits{};
    std::uint32_t longest = 0;  ///< In characters.
  };

  /// Its tokens are one character of `first`, then any of `rest`.
  struct Slice {
    CharSet first;
    CharSet rest;
    TokenSet tokens{};
    /// How many of the slices that follow are parts of this one. If none, `trie` has its tokens.
    std::size_t parts = 0;
    TokenTrie trie{};
  };

  /// The tokens by what they do when they begin between two characters of a JSON string.
  struct InString {
    TokenSet staying{};
    /// Those that close it after 1 to `max_head` characters, by all their bytes.
    TokenTrie closing{};
    /// The same tokens, by their bytes from the closing quote on.
    TokenTrie tails{};
    TokenTrie other_closing{};
  };
  static constexpr std::uint32_t max_head = 6;

  /// The bytes of each token. They are empty for one that is never text, such as a control token.
  explicit Vocabulary(const std::vector<std::string>& tokens);

  std::size_t size() const noexcept { return lengths_.size(); }
  std::size_t mask_words() const noexcept { return (size() + 63) / 64; }
  /// Empty for an id out of range too.
  std::string_view bytes(Token token) const noexcept {
    const auto id = static_cast<std::size_t>(token);
    if (id >= size()) return {};
    return {text_.data() + bounds_[id], bounds_[id + 1] - bounds_[id]};
  }

  /// The tokens that have any of these bytes.
  std::vector<Token> tokens_holding(std::string_view wanted) const {
    std::vector<Token> tokens;
    for (Token token = 0; !wanted.empty() && static_cast<std::size_t>(token) < size(); ++token) {
      if (bytes(token).find_first_of(wanted) != std::string_view::npos) tokens.push_back(token);
    }
    return tokens;
  }

  const TokenTrie& all() const noexcept { return all_; }
  const std::vector<Slice>& slices() const noexcept { return slices_; }
  /// The tokens in no slice: with a quote, a backslash, a control character or part of a character.
  const TokenTrie& unsliced() const noexcept { return unsliced_; }
  const InString& in_string() const noexcept { return in_string_; }
  /// The tokens that are all digits.
  const TokenSet& digits() const noexcept { return digits_; }
  /// The other tokens that begin with a digit.
  const TokenTrie& digits_and_more() const noexcept { return digits_and_more_; }

  /// The tokens that are all whitespace.
  const TokenSet& spaces() const noexcept { return spaces_; }
  /// Those that could stand between the parts of a JSON text, without their leading whitespace.
  const TokenTrie& after_spaces() const noexcept { return after_spaces_; }

  /// Allows those tokens of the set that have at most `length` characters.
  void allow_up_to(Mask mask, const TokenSet& tokens, std::uint32_t length) const noexcept;

 private:
  using Entries = std::vector<TokenTrie::Entry>;

  void insert(TokenSet& set, Token token) const;
  void index_strings(const Entries& entries);
  void index_slices(const Entries& entries);
  void index_syntax(const Entries& entries);
  void index_lengths();

  std::string text_;
  std::vector<std::size_t> bounds_{0};
  /// In characters, up to any closing quote. An escape and an unfinished character count as one.
  std::vector<std::uint32_t> lengths_;
  std::vector<std::vector<std::uint64_t>> no_longer_than_;
  std::vector<Token> longest_tokens_;  ///< Those in none of these masks.
  TokenTrie all_;
  std::vector<Slice> slices_;
  TokenTrie unsliced_;
  InString in_string_;
  TokenSet digits_;
  TokenTrie digits_and_more_;
  TokenSet spaces_;
  TokenTrie after_spaces_;
};

}  // namespace drywood::grammar
