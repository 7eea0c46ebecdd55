// From a regular expression to a DFA: Thompson's construction gives a nondeterministic automaton,
// and the subset construction makes each set of its nodes one state.
//
// `^` may be passed only before the first character, and nothing may be read after `$`. Lookahead
// at the very start, as in `^(?!x)(?=.*y).+`, is an intersection or a difference of automata.
#include <utility>

#include "grammar/interner.hpp"
#include "grammar/regex.hpp"

namespace drywood::grammar {
namespace {

class Nfa {
 public:
  /// With `any_before` or `any_after`, other text may stand on that side of the match.
  Nfa(std::span<const Regex> sequence, bool any_before, bool any_after, Budget& budget)
      : budget_(budget), any_after_(any_after) {
    nodes_.push_back({Step::accept});
    start_ = add_sequence(sequence, any_after ? accept_node : add({Step::end, accept_node}));
    if (any_before) {
      start_ = add({Step::fork, start_});
      const std::uint32_t skip = add({Step::read, start_, 0, &anything_});
      nodes_[start_].other = skip;
    }
    visits_.resize(2 * nodes_.size());
  }

  Dfa determinize() {
    Interner<std::uint32_t> subsets;
    subsets.intern(closure({start_}, true));
    Dfa dfa;
    std::vector<const CharSet*> sets;
    std::vector<std::uint32_t> reached;
    while (dfa.size() < subsets.size()) {
      budget_.spend(64);
      const State state = dfa.size();
      std::span<const std::uint32_t> subset = subsets[state];
      const bool accepts = !subset.empty() && subset[0] == accept_node;
      dfa.add_state(accepts ? 1 : 0);
      if (accepts) subset = subset.subspan(1);
      if (!subset.empty() && subset[0] == matched) {
        dfa.add_edge(all_chars, state);
        continue;
      }
      sets.clear();
      for (const std::uint32_t node : subset) sets.push_back(nodes_[node].chars);
      std::vector<std::uint32_t> previous;
      State target = 0;
      partition(sets, budget_, [&](CharRange chars, const std::vector<std::uint32_t>& members) {
        if (members != previous) {
          previous = members;
          reached.clear();
          for (const std::uint32_t i : members) reached.push_back(nodes_[subset[i]].next);
          target = subsets.intern(closure(reached, false));
        }
        dfa.add_edge(chars, target);
      });
    }
    return relabel(dfa, budget_, std::identity());
  }

 private:
  enum class Step : std::uint8_t { read, fork, begin, end, accept };
  struct Node {
    Step step;
    std::uint32_t next = 0;
    std::uint32_t other = 0;
    const CharSet* chars = nullptr;
  };

  static constexpr std::uint32_t accept_node = 0;
  /// In a subset: a match has been found, so whatever follows is accepted.
  static constexpr std::uint32_t matched = unbounded;

  std::uint32_t add(Node node) {
    budget_.spend(12);
    nodes_.push_back(node);
    return static_cast<std::uint32_t>(nodes_.size() - 1);
  }

  /// These build backwards: they take the node that follows, and return the first one.
  std::uint32_t add_sequence(std::span<const Regex> parts, std::uint32_t next) {
    for (std::size_t i = parts.size(); i > 0; --i) next = add_regex(parts[i - 1], next);
    return next;
  }

  std::uint32_t add_repeat(const Regex& part, Repetition repetition, std::uint32_t next) {
    std::uint32_t first = next;
    if (repetition.max == unbounded) {
      first = add({Step::fork, next});
      const std::uint32_t body = add_regex(part, first);
      nodes_[first].other = body;
    } else {
      for (std::uint32_t i = repetition.min; i < repetition.max; ++i) {
        first = add({Step::fork, next, add_regex(part, first)});
      }
    }
    for (std::uint32_t i = 0; i < repetition.min; ++i) first = add_regex(part, first);
    return first;
  }

  std::uint32_t add_regex(const Regex& regex, std::uint32_t next) {
    budget_.spend(2);
    switch (regex.op) {
      case Regex::Op::chars: return add({Step::read, next, 0, &regex.chars});
      case Regex::Op::begin: return add({Step::begin, next});
      case Regex::Op::end: return add({Step::end, next});
      case Regex::Op::sequence: return add_sequence(regex.parts, next);
      case Regex::Op::repeat: return add_repeat(regex.parts[0], regex.repetition, next);
      case Regex::Op::choice: {
        std::uint32_t first = add_regex(regex.parts[0], next);
        for (const Regex& part : std::span(regex.parts).subspan(1)) {
          first = add({Step::fork, first, add_regex(part, next)});
        }
        return first;
      }
      default:
        fail(ErrorCode::unsupported, "regex: lookahead is supported only right after a leading ^");
    }
  }

  /// The nodes that read or accept and can be reached without reading, in rising order.
  const std::vector<std::uint32_t>& closure(const std::vector<std::uint32_t>& from, bool at_begin) {
    ++visit_;
    found_.clear();
    pending_.clear();
    for (const std::uint32_t node : from) pending_.emplace_back(node, false);
    budget_.spend(16);
    while (!pending_.empty()) {
      budget_.spend(4);
      const auto [index, at_end] = pending_.back();
      pending_.pop_back();
      if (std::exchange(visits_[std::size_t{2} * index + (at_end ? 1 : 0)], visit_) == visit_)
        continue;
      const Node& node = nodes_[index];
      if (node.step == Step::accept && any_after_ && !at_end) {
        return found_ = {accept_node, matched};
      }
      if (node.step == Step::accept || (node.step == Step::read && !at_end)) {
        found_.push_back(index);
      }
      if (node.step == Step::fork) pending_.emplace_back(node.other, at_end);
      if (node.step == Step::fork || node.step == Step::end ||
          (node.step == Step::begin && at_begin)) {
        pending_.emplace_back(node.next, at_end || node.step == Step::end);
      }
    }
    std::sort(found_.begin(), found_.end());
    return found_;
  }

  Budget& budget_;
  bool any_after_;
  const CharSet anything_{{all_chars}};
  std::vector<Node> nodes_;
  std::uint32_t start_ = 0;

  std::vector<std::uint32_t> visits_;  ///< The last closure to see each node, before and after `$`.
  std::uint32_t visit_ = 0;
  std::vector<std::pair<std::uint32_t, bool>> pending_;
  std::vector<std::uint32_t> found_;
};

bool is_lookahead(const Regex& regex) {
  return regex.op == Regex::Op::ahead || regex.op == Regex::Op::not_ahead;
}

}  // namespace

Dfa compile_regex(std::string_view source, Anchoring anchoring, Budget& budget) {
  const Regex regex = parse_regex(source, budget);
  const bool anywhere = anchoring == Anchoring::anywhere;
  std::span<const Regex> rest =
      regex.parts.size() == 1 ? regex.parts[0].parts : std::span<const Regex>(&regex, 1);
  const bool has_begin = !rest.empty() && rest[0].op == Regex::Op::begin;
  if (anywhere && !has_begin) return Nfa(rest, true, true, budget).determinize();

  if (has_begin) rest = rest.subspan(1);
  const auto body = std::find_if_not(rest.begin(), rest.end(), is_lookahead);
  Dfa dfa = Nfa({body, rest.end()}, false, anywhere, budget).determinize();
  for (const Regex& look : std::span(rest.begin(), body)) {
    const Dfa ahead = Nfa(look.parts, false, true, budget).determinize();
    dfa = (look.op == Regex::Op::ahead ? intersect : subtract)(dfa, ahead, budget);
  }
  return dfa;
}

}  // namespace drywood::grammar
