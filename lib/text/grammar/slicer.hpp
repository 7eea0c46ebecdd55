// Allows whole slices of the vocabulary at once. For each slice, it asks how many characters of
// that form an automaton is sure to take, by following the set of all states that they can lead to.
// The slice's tokens up to that length are allowed with no walk. If every longer text is refused,
// or there is no longer token, the slice is done. Otherwise its own trie is walked.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "grammar/dfa.hpp"
#include "grammar/vocabulary.hpp"

namespace drywood::grammar {

/// Whether a text that leads to some state can be completed.
enum class Outlook : std::uint8_t { alive, dead, depends };

/// All texts of a slice's form are taken up to `length`. If `exact`, no longer one is.
struct Reach {
  std::uint32_t length = 0;
  bool exact = true;
};

class Slicer {
 public:
  explicit Slicer(Budget& budget) : budget_(budget) {}

  /// An `Automaton` has `edges(state)` and `follow(state, edge)`. `outlook(state, n)` judges a
  /// state that is reached by n more characters, and is `steady` if n makes no difference.
  template <class Automaton, class Judge>
  Reach reach(Automaton& automaton, State start, const Vocabulary::Slice& slice, bool steady,
              const Judge& outlook) {
    states_.assign(1, start);
    for (std::uint32_t length = 0; length < slice.tokens.longest; ++length) {
      if (states_.size() > Automaton::widest_search) return {length, false};
      bool all = true;
      bool none = true;
      next_.clear();
      for (const State state : states_) {
        for (const CharRange range : (length == 0 ? slice.first : slice.rest).ranges()) {
          std::uint32_t covered = 0;
          for (const Edge& edge : edges_from(automaton.edges(state), range.first)) {
            if (edge.chars.first > range.last) break;
            covered += edge.chars.overlap(range).size();
            next_.push_back(automaton.follow(state, edge));
            const Outlook found = outlook(next_.back(), length + 1);
            all = all && found == Outlook::alive;
            none = none && found == Outlook::dead;
          }
          all = all && covered == range.size();
          if (!all && !none) return {length, false};
        }
      }
      budget_.spend(4 + 4 * next_.size());
      if (!all) return {length, true};
      std::sort(next_.begin(), next_.end());
      next_.erase(std::unique(next_.begin(), next_.end()), next_.end());
      if (steady && length > 0 && next_ == states_) break;
      states_.swap(next_);
    }
    return {slice.tokens.longest, true};
  }

  /// Fills a mask between two characters. `find_reach(slice)` gives a `Reach`, and `walk(trie)`
  /// allows the tokens of a trie that the parser takes.
  template <class FindReach, class Walk>
  static void fill(const Vocabulary& vocabulary, Mask mask, const FindReach& find_reach,
                   const Walk& walk) {
    const std::vector<Vocabulary::Slice>& slices = vocabulary.slices();
    for (std::size_t i = 0; i < slices.size(); ++i) {
      const Vocabulary::Slice& slice = slices[i];
      const Reach found = find_reach(slice);
      if (found.exact || found.length == slice.tokens.longest) {
        vocabulary.allow_up_to(mask, slice.tokens, found.length);
        i += slice.parts;
      } else if (slice.parts == 0) {
        walk(slice.trie);
      }
    }
    walk(vocabulary.unsliced());
  }

 private:
  Budget& budget_;
  std::vector<State> states_;
  std::vector<State> next_;
};

/// A finished `Dfa`, with the members of `EarleyAutomaton`.
class DfaAutomaton {
 public:
  /// With more states at once than this, `Slicer` walks the tokens instead.
  static constexpr std::size_t widest_search = 1024;

  DfaAutomaton(const Dfa& dfa, Budget& /*budget*/) : dfa_(dfa) {}

  bool accepts(State state) const { return dfa_.label(state) != 0; }
  std::span<const Edge> edges(State state) const { return dfa_.edges(state); }
  static State follow(State /*state*/, const Edge& edge) { return edge.target; }

 private:
  const Dfa& dfa_;
};

}  // namespace drywood::grammar
