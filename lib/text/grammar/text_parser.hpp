// Follows plain text through an automaton over characters: a `Dfa` for choices and regular
// expressions, or an `EarleyAutomaton` for grammars. Every state of either can be completed.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <vector>

#include "grammar/char_reader.hpp"
#include "grammar/slicer.hpp"

namespace drywood::grammar {

template <class Automaton>
class TextParser {
 public:
  struct Cursor {
    State state = 0;
    CharReader reader{};
  };

  template <class Source>
  TextParser(const Source& source, Budget& budget) : automaton_(source, budget) {}

  static Cursor start() { return {}; }

  ByteFilter filter(const Cursor& cursor) {
    if (!cursor.reader.between_characters()) return ByteFilter::everything();
    ByteFilter bytes;
    for (const Edge& edge : automaton_.edges(cursor.state)) {
      bytes.add(edge.chars);
      if (edge.chars.last >= 0x80) break;
    }
    return bytes;
  }

  bool step(Cursor& cursor, std::uint8_t byte) {
    const CharReader::Outcome outcome = cursor.reader.read(byte);
    if (outcome == CharReader::Outcome::invalid) return false;
    const bool whole = outcome == CharReader::Outcome::character;
    const char32_t c = cursor.reader.character();
    const CharRange range = whole ? CharRange{c, c} : cursor.reader.possible()[0];
    const std::span<const Edge> edges = edges_from(automaton_.edges(cursor.state), range.first);
    if (edges.empty() || edges[0].chars.first > range.last) return false;
    if (whole) cursor.state = automaton_.follow(cursor.state, edges[0]);
    return true;
  }

  bool is_complete(const Cursor& cursor) const {
    return cursor.reader.between_characters() && automaton_.accepts(cursor.state);
  }

  Automaton& automaton() noexcept { return automaton_; }

 private:
  Automaton automaton_;
};

template <class Automaton>
class TextMasker {
 public:
  using Parser = TextParser<Automaton>;

  TextMasker(Parser& parser, const Vocabulary& vocabulary, Budget& budget)
      : parser_(parser), vocabulary_(vocabulary), walker_(parser), slicer_(budget) {}

  /// `mask` is all zeros.
  void fill(const typename Parser::Cursor& cursor, Mask mask) {
    const auto walk = [&](const TokenTrie& trie) {
      walker_.walk(trie, 0, cursor, [mask](Token token) { allow(mask, token); });
    };
    if (!cursor.reader.between_characters()) return walk(vocabulary_.all());
    const auto find_reach = [&](const Vocabulary::Slice& slice) {
      return slicer_.reach(parser_.automaton(), cursor.state, slice, true,
                           [](State, std::uint32_t) { return Outlook::alive; });
    };
    if (const auto known = masks_.find(cursor.state); known != masks_.end()) {
      std::copy(known->second.begin(), known->second.end(), mask.begin());
      return;
    }
    Slicer::fill(vocabulary_, mask, find_reach, walk);
    if (masks_.size() == kept_masks) masks_.clear();
    masks_.try_emplace(cursor.state, mask.data(), mask.data() + vocabulary_.mask_words());
  }

 private:
  /// A loop in the automaton comes back to the same states, so their masks are kept.
  static constexpr std::size_t kept_masks = 32;

  Parser& parser_;
  const Vocabulary& vocabulary_;
  TrieWalker<Parser> walker_;
  Slicer slicer_;
  std::map<State, std::vector<std::uint64_t>> masks_;
};

}  // namespace drywood::grammar
