// An Earley parser that presents itself as a DFA, built as far as it is used. It takes any
// context-free grammar, ambiguous or left-recursive.
//
// A state is an Earley set: the items that say how far each production has got. An item's origin is
// not a position in the text, but the number of the set of items that wait for it, and finished
// items are dropped. Equal sets are then one state. So a loop such as `([a-z]+ " "?)*` returns to
// the state that it left, although it is ambiguous, and each transition is worked out once.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "grammar/dfa.hpp"
#include "grammar/gbnf.hpp"
#include "grammar/interner.hpp"

namespace drywood::grammar {

class EarleyAutomaton {
 public:
  /// For `Slicer`. It is small, since each state that a search meets has to be built.
  static constexpr std::size_t widest_search = 48;

  /// Both must outlive this. State 0 is the start.
  EarleyAutomaton(const Grammar& grammar, Budget& budget);

  bool accepts(State state) const {
    return !sets_[state].empty() && sets_[state].back() == finished_root;
  }
  /// The span stays valid. Its targets are found by `follow`.
  std::span<const Edge> edges(State state);
  State follow(State state, const Edge& edge) {
    return edge.target != no_state ? edge.target : scan(state, edge);
  }

 private:
  struct Item {
    std::uint32_t position;  ///< Of the next symbol.
    std::uint32_t rule;      ///< What the end of the production completes.
    State origin;            ///< The set that waits for `rule`.
    friend bool operator==(const Item&, const Item&) = default;
  };

  /// As an origin: the set that holds the item.
  static constexpr State own_set = no_state - 1;
  /// As an origin: nothing waits, because the item's end is the end of the text.
  static constexpr State whole_text = no_state;
  /// The one finished item that a set keeps, which sorts last.
  static constexpr Item finished_root{1, 0, whole_text};

  /// Sorts the items of a set by their next symbols: first rules, then characters.
  auto item_order() const;

  /// The items of a set whose next symbol is `rule`.
  std::span<const Item> waiting_for(State state, std::uint32_t rule) const;
  /// The items of a set whose next symbol is a character.
  std::span<const Item> reading(State state) const;
  State waiters_of(State state, std::uint32_t rule);
  Item advanced(Item item, State state);
  State scan(State state, const Edge& edge);
  State close(std::vector<Item> pending);
  State intern(const std::vector<Item>& items);
  void reserve_memory(std::size_t bytes);

  const Grammar& grammar_;
  Budget& budget_;
  Interner<Item> sets_;
  std::deque<std::optional<std::vector<Edge>>> edges_;
  std::map<std::pair<State, std::uint32_t>, State> waiters_;
  std::size_t bytes_ = 0;
};

}  // namespace drywood::grammar
