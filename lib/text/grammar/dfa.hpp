// Deterministic finite automata over characters, and the operations on them. Every string rule
// becomes one: patterns, formats, enums and the keys of an object.
//
// Each state has a label. Zero rejects, and any other value accepts and may say how, such as which
// property a key names. The functions here return trimmed automata, in which every state can reach
// one that accepts. That is why a text that an automaton can read is never a dead end.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/char_set.hpp"

namespace drywood::grammar {

using State = std::uint32_t;
using Label = std::uint32_t;

constexpr State no_state = std::numeric_limits<State>::max();
/// As a length or a count.
constexpr std::uint32_t unbounded = std::numeric_limits<std::uint32_t>::max();

struct Edge {
  CharRange chars;
  State target;
};

/// Of sorted edges, those from the first that reaches `c` or beyond.
inline std::span<const Edge> edges_from(std::span<const Edge> edges, char32_t c) noexcept {
  return {std::partition_point(edges.begin(), edges.end(),
                               [c](const Edge& edge) { return edge.chars.last < c; }),
          edges.end()};
}

/// State 0 is the start.
class Dfa {
 public:
  /// Adds the next state, to which the edges that follow belong.
  void add_state(Label label) {
    labels_.push_back(label);
    bounds_.push_back(bounds_.back());
  }
  /// Edges come in rising order, and neighbours with one target are joined.
  void add_edge(CharRange chars, State target);

  State size() const noexcept { return static_cast<State>(labels_.size()); }
  std::size_t edge_count() const noexcept { return edges_.size(); }
  Label label(State state) const noexcept { return labels_[state]; }
  std::span<const Edge> edges(State state) const noexcept {
    return {edges_.data() + bounds_[state], edges_.data() + bounds_[state + 1]};
  }
  State next(State state, char32_t c) const noexcept {
    const std::span<const Edge> rest = edges_from(edges(state), c);
    return !rest.empty() && rest[0].chars.first <= c ? rest[0].target : no_state;
  }

  /// `text` is valid UTF-8.
  bool accepts(std::string_view text) const noexcept;
  /// Requires a trimmed automaton.
  bool accepts_nothing() const noexcept { return labels_[0] == 0 && edges_.empty(); }

 private:
  std::vector<Label> labels_;
  std::vector<std::uint32_t> bounds_{0};
  std::vector<Edge> edges_;
};

/// Accepts the texts of `min` to `max` characters.
Dfa length_dfa(std::uint32_t min, std::uint32_t max, Budget& budget);

/// A trie of valid UTF-8 words. A word's label is one more than its index.
Dfa words_dfa(std::span<const std::string_view> words, Budget& budget);

/// Changes each label other than zero, and trims.
Dfa relabel(const Dfa& dfa, Budget& budget, const std::function<Label(Label)>& change);

/// Runs both automata at once. One that cannot read the text counts as label zero.
Dfa product(const Dfa& a, const Dfa& b, Budget& budget,
            const std::function<Label(Label, Label)>& combine);

Dfa intersect(const Dfa& a, const Dfa& b, Budget& budget);
Dfa unite(const Dfa& a, const Dfa& b, Budget& budget);
Dfa subtract(const Dfa& a, const Dfa& b, Budget& budget);
Dfa complement(const Dfa& dfa, Budget& budget);

/// For each state, the fewest steps to one that accepts, or `unbounded`.
std::vector<std::uint32_t> distances(const Dfa& dfa, Budget& budget);

/// For each state of a trimmed automaton, how many texts it accepts. Infinitely many, or more than
/// any output could use up, are `unbounded`.
std::vector<std::uint32_t> count_words(const Dfa& dfa, Budget& budget);

/// Requires a finite language.
std::vector<std::string> list_words(const Dfa& dfa, Budget& budget);

/// For each state, whether it can read every text.
std::vector<bool> universal_states(const Dfa& dfa, Budget& budget);

/// Bounds on a text's length, kept beside an automaton instead of multiplied into it.
class LengthTable {
 public:
  LengthTable() = default;
  LengthTable(const Dfa& dfa, std::uint32_t min, std::uint32_t max, Budget& budget);

  /// Whether a text that reached `state` in `length` steps can end within the bounds.
  bool fits(State state, std::uint32_t length) const noexcept {
    const std::size_t owed = length < min_ ? min_ - length : 0;
    const std::uint32_t rest = shortest_[owed * states_ + state];
    return rest != unbounded && std::uint64_t{length} + rest <= max_;
  }
  std::uint32_t min() const noexcept { return min_; }
  std::uint32_t max() const noexcept { return max_; }

 private:
  std::uint32_t min_ = 0;
  std::uint32_t max_ = unbounded;
  std::size_t states_ = 0;
  /// Row `n` has, for each state, the shortest way to accept in `n` steps or more.
  std::vector<std::uint32_t> shortest_;
};

}  // namespace drywood::grammar
