// Tokens in a trie of their bytes. A mask is a walk through it beside a parser: tokens that share a
// start are parsed together, and a refused byte rules out all that lies below it.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "drywood/tokenizer.hpp"
#include "grammar/char_set.hpp"

namespace drywood::grammar {

/// Nodes are numbered breadth first, so the children of each lie side by side. The root is 0.
class TokenTrie {
 public:
  struct Entry {
    std::string_view bytes;
    Token token;
    friend bool operator<(const Entry& a, const Entry& b) { return a.bytes < b.bytes; }
  };

  /// The entries are sorted, and none is empty.
  explicit TokenTrie(std::span<const Entry> entries = {});

  std::uint32_t first_child(std::uint32_t node) const noexcept { return children_[node]; }
  std::uint32_t children_end(std::uint32_t node) const noexcept { return children_[node + 1]; }
  /// The byte that leads to `node`.
  std::uint8_t byte(std::uint32_t node) const noexcept { return bytes_[node]; }
  std::span<const Token> tokens(std::uint32_t node) const noexcept {
    return {tokens_.data() + token_bounds_[node], tokens_.data() + token_bounds_[node + 1]};
  }
  /// The node at the end of `path`, or 0 if there is none.
  std::uint32_t find(std::string_view path) const noexcept;
  std::size_t depth() const noexcept { return depth_; }

 private:
  std::vector<std::uint8_t> bytes_;
  std::vector<std::uint32_t> children_;
  std::vector<std::uint32_t> token_bounds_;
  std::vector<Token> tokens_;
  std::size_t depth_ = 0;
};

/// A `Parser` has a copyable `Cursor`, and `step(cursor, byte)`, which moves it or returns false.
/// `filter(cursor)` gives a `ByteFilter` that stops only bytes which `step` would refuse.
template <class Parser>
class TrieWalker {
 public:
  using Cursor = typename Parser::Cursor;

  explicit TrieWalker(Parser& parser) : parser_(parser) {}

  /// Visits each token below `node` whose further bytes the parser takes from `cursor`. Of the
  /// node's own children, it tries only those whose byte passes `enter`.
  template <class Enter, class Visit>
  void walk(const TokenTrie& trie, std::uint32_t node, const Cursor& cursor, const Enter& enter,
            const Visit& visit) {
    if (stack_.size() <= trie.depth()) stack_.resize(trie.depth() + 1);
    Level* const bottom = stack_.data();
    *bottom = {cursor, parser_.filter(cursor), trie.first_child(node), trie.children_end(node)};
    for (Level* level = bottom;;) {
      const ByteFilter filter = level->filter;
      std::uint32_t child = level->next;
      for (; child < level->end; ++child) {
        const std::uint8_t byte = trie.byte(child);
        if (!filter.passes(byte) || (level == bottom && !enter(byte))) continue;
        level[1].cursor = level->cursor;
        if (!parser_.step(level[1].cursor, byte)) continue;
        for (const Token token : trie.tokens(child)) visit(token);
        if (trie.first_child(child) < trie.children_end(child)) break;
      }
      if (child < level->end) {
        level->next = child + 1;
        ++level;
        level->filter = parser_.filter(level->cursor);
        level->next = trie.first_child(child);
        level->end = trie.children_end(child);
      } else if (level == bottom) {
        return;
      } else {
        --level;
      }
    }
  }

  template <class Visit>
  void walk(const TokenTrie& trie, std::uint32_t node, const Cursor& cursor, const Visit& visit) {
    walk(
        trie, node, cursor, [](std::uint8_t) { return true; }, visit);
  }

 private:
  struct Level {
    Cursor cursor{};
    ByteFilter filter{};
    std::uint32_t next = 0;
    std::uint32_t end = 0;
  };

  Parser& parser_;
  std::vector<Level> stack_;
};

}  // namespace drywood::grammar
