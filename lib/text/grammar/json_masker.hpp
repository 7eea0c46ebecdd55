// Fills the mask for a JSON text. Wherever many tokens are allowed, which is in strings, in numbers
// and in whitespace, most of them come ready-made from `Vocabulary`. The parser judges the few
// others, by a walk through a trie that holds only them.
#pragma once

#include <cstdint>
#include <vector>

#include "grammar/json_parser.hpp"
#include "grammar/slicer.hpp"

namespace drywood::grammar {

class JsonMasker {
 public:
  using Parser = JsonParser;

  JsonMasker(JsonParser& parser, const Vocabulary& vocabulary, Budget& budget)
      : parser_(parser),
        vocabulary_(vocabulary),
        budget_(budget),
        walker_(parser),
        slicer_(budget) {}

  /// `mask` is all zeros.
  void fill(const JsonParser::Cursor& cursor, Mask mask);

 private:
  using Cursor = JsonParser::Cursor;
  using Thread = JsonParser::Thread;

  const TextRule& rule_of(const Thread& thread) const {
    return parser_.program().texts[thread.text];
  }
  bool is_settled(const Thread& thread) const;

  void walk(const TokenTrie& trie, const Cursor& cursor, Mask mask);
  void fill_between(const Cursor& cursor, Mask mask);
  void fill_number(const Cursor& cursor, Mask mask);
  void fill_text(const Cursor& cursor, Mask mask);
  void fill_by_slices(const Cursor& cursor, Mask mask);
  void fill_closing(const Cursor& cursor, Mask mask);

  JsonParser& parser_;
  const Vocabulary& vocabulary_;
  Budget& budget_;
  TrieWalker<JsonParser> walker_;
  Slicer slicer_;
  std::vector<Thread> settled_;
};

}  // namespace drywood::grammar
