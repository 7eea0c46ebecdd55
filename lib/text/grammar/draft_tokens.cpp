#include "grammar/draft_tokens.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace drywood::grammar {
namespace {

/// Tokens for the start of `text`, each as long as can be.
std::vector<Token> longest_tokens(const TokenTrie& trie, std::string_view text) {
  std::vector<Token> tokens;
  for (std::size_t size = std::min(text.size(), trie.depth()); size > 0;) {
    const std::span<const Token> found = trie.tokens(trie.find(text.substr(0, size)));
    if (found.empty()) {
      --size;
    } else {
      tokens.push_back(found[0]);
      text.remove_prefix(size);
      size = std::min(text.size(), trie.depth());
    }
  }
  return tokens;
}

}  // namespace

std::vector<Token> tokens_after(const Tokenizer& tokenizer, const Vocabulary& vocabulary,
                                std::string_view before, std::string_view text) {
  // They are matched from the end, since a tokenizer may put a space at the start.
  const std::vector<Token> all = unwrap(tokenizer.encode(std::string(before).append(text)));
  auto first = all.end();
  while (first != all.begin() && !text.empty() && text.ends_with(vocabulary.bytes(first[-1]))) {
    text.remove_suffix(vocabulary.bytes(*--first).size());
  }
  // What is left shares a token with `before`, or was changed by normalizing.
  std::vector<Token> tokens = longest_tokens(vocabulary.all(), text);
  for (const Token token : tokens) text.remove_prefix(vocabulary.bytes(token).size());
  if (text.empty()) tokens.insert(tokens.end(), first, all.end());
  return tokens;
}

}  // namespace drywood::grammar
