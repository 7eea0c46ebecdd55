#include "grammar/dfa.hpp"

#include <numeric>
#include <unordered_map>
#include <utility>

#include "base/utf8.hpp"

namespace drywood::grammar {
namespace {

/// An automaton's edges, turned around.
class ReverseEdges {
 public:
  ReverseEdges(const Dfa& dfa, Budget& budget) : bounds_(dfa.size() + 2) {
    budget.spend(32 + 3 * (dfa.size() + dfa.edge_count()));
    sources_.resize(dfa.edge_count());
    for (State state = 0; state < dfa.size(); ++state) {
      for (const Edge& edge : dfa.edges(state)) ++bounds_[edge.target + 2];
    }
    std::partial_sum(bounds_.begin(), bounds_.end(), bounds_.begin());
    for (State state = 0; state < dfa.size(); ++state) {
      for (const Edge& edge : dfa.edges(state)) sources_[bounds_[edge.target + 1]++] = state;
    }
  }

  /// Searches backwards, breadth first. `enter(source, target)` says whether to go on from
  /// `source`.
  template <class Enter>
  void search(std::vector<State> queue, Enter enter) const {
    for (std::size_t i = 0; i < queue.size(); ++i) {
      const State target = queue[i];
      for (std::uint32_t at = bounds_[target]; at < bounds_[target + 1]; ++at) {
        if (enter(sources_[at], target)) queue.push_back(sources_[at]);
      }
    }
  }

 private:
  std::vector<std::uint32_t> bounds_;
  std::vector<State> sources_;
};

template <class Test>
std::vector<State> states_where(const Dfa& dfa, Test test) {
  std::vector<State> states;
  for (State state = 0; state < dfa.size(); ++state) {
    if (test(state)) states.push_back(state);
  }
  return states;
}

std::vector<std::uint32_t> distances_to(const Dfa& dfa, std::vector<State> goals, Budget& budget) {
  std::vector<std::uint32_t> steps(dfa.size(), unbounded);
  for (const State goal : goals) steps[goal] = 0;
  ReverseEdges(dfa, budget).search(std::move(goals), [&](State source, State target) {
    if (steps[source] != unbounded) return false;
    steps[source] = steps[target] + 1;
    return true;
  });
  return steps;
}

/// Where `c` leads, or `no_state`, and the last character from `c` on that does the same.
Edge run_at(std::span<const Edge>& edges, char32_t c) {
  if (!edges.empty() && edges[0].chars.last < c) edges = edges.subspan(1);
  if (edges.empty()) return {{c, last_char}, no_state};
  if (edges[0].chars.first > c) return {{c, char_before(edges[0].chars.first)}, no_state};
  return edges[0];
}

/// `a_needed` and `b_needed` say that nothing is accepted once that automaton has stopped.
Dfa run_together(const Dfa& a, const Dfa& b, bool a_needed, bool b_needed, Budget& budget,
                 const std::function<Label(Label, Label)>& combine) {
  const bool either_needed = combine(0, 0) == 0;
  std::vector<std::pair<State, State>> pairs{{0, 0}};
  std::unordered_map<std::uint64_t, State> ids{{0, 0}};
  Dfa result;
  while (result.size() < pairs.size()) {
    budget.spend(32);
    const auto [in_a, in_b] = pairs[result.size()];
    result.add_state(
        combine(in_a == no_state ? 0 : a.label(in_a), in_b == no_state ? 0 : b.label(in_b)));
    std::span<const Edge> a_edges = in_a == no_state ? std::span<const Edge>() : a.edges(in_a);
    std::span<const Edge> b_edges = in_b == no_state ? std::span<const Edge>() : b.edges(in_b);
    for (char32_t c = 0; c <= last_char;) {
      budget.spend(6);
      const Edge x = run_at(a_edges, c);
      const Edge y = run_at(b_edges, c);
      const CharRange chars{c, std::min(x.chars.last, y.chars.last)};
      c = char_after(chars.last);
      const bool a_stops = x.target == no_state;
      const bool b_stops = y.target == no_state;
      if ((a_stops && a_needed) || (b_stops && b_needed) || (a_stops && b_stops && either_needed)) {
        continue;
      }
      const auto [entry, added] = ids.try_emplace(std::uint64_t{x.target} << 32 | y.target,
                                                  static_cast<State>(pairs.size()));
      if (added) pairs.emplace_back(x.target, y.target);
      result.add_edge(chars, entry->second);
    }
  }
  return relabel(result, budget, std::identity());
}

}  // namespace

void Dfa::add_edge(CharRange chars, State target) {
  const bool has_edges = bounds_.back() > bounds_[bounds_.size() - 2];
  if (has_edges && edges_.back().target == target &&
      char_after(edges_.back().chars.last) == chars.first) {
    edges_.back().chars.last = chars.last;
  } else {
    edges_.push_back({chars, target});
    ++bounds_.back();
  }
}

bool Dfa::accepts(std::string_view text) const noexcept {
  State state = 0;
  while (!text.empty() && state != no_state) {
    const Utf8Char c = read_utf8(text);
    state = next(state, c.code);
    text.remove_prefix(c.size);
  }
  return state != no_state && labels_[state] != 0;
}

Dfa length_dfa(std::uint32_t min, std::uint32_t max, Budget& budget) {
  const State last = min > max ? 0 : max == unbounded ? min : max;
  budget.spend(last);
  budget.spend(4 * std::size_t{last} + 16);
  Dfa dfa;
  for (State state = 0; state <= last; ++state) {
    dfa.add_state(state >= min ? 1 : 0);
    if (state < last || max == unbounded) dfa.add_edge(all_chars, std::min(state + 1, last));
  }
  return dfa;
}

Dfa words_dfa(std::span<const std::string_view> words, Budget& budget) {
  std::vector<Label> order(words.size());
  std::iota(order.begin(), order.end(), 0);
  for (const std::string_view word : words) budget.spend(64 + 4 * word.size());
  std::sort(order.begin(), order.end(), [&](Label a, Label b) { return words[a] < words[b]; });

  // Each state stands for a run of the sorted words that share their first `bytes` bytes.
  struct Run {
    std::size_t begin, end, bytes;
  };
  std::vector<Run> runs{{0, words.size(), 0}};
  Dfa dfa;
  while (dfa.size() < runs.size()) {
    const Run run = runs[dfa.size()];
    const auto rest = [&](std::size_t i) { return words[order[i]].substr(run.bytes); };
    std::size_t at = run.begin;
    while (at < run.end && rest(at).empty()) ++at;
    dfa.add_state(at > run.begin ? order[run.begin] + 1 : 0);
    while (at < run.end) {
      const std::size_t begin = at;
      const Utf8Char c = read_utf8(rest(at));
      while (at < run.end && read_utf8(rest(at)).code == c.code) ++at;
      dfa.add_edge({c.code, c.code}, static_cast<State>(runs.size()));
      runs.push_back({begin, at, run.bytes + c.size});
    }
  }
  return dfa;
}

Dfa relabel(const Dfa& dfa, Budget& budget, const std::function<Label(Label)>& change) {
  std::vector<Label> labels(dfa.size());
  for (State state = 0; state < dfa.size(); ++state) {
    if (dfa.label(state) != 0) labels[state] = change(dfa.label(state));
  }
  std::vector<State> renamed =
      distances_to(dfa, states_where(dfa, [&](State state) { return labels[state] != 0; }), budget);
  State kept = 0;
  for (State& state : renamed) state = state == unbounded ? no_state : kept++;

  budget.spend(2 * (dfa.size() + dfa.edge_count()));
  Dfa result;
  for (State state = 0; state < dfa.size(); ++state) {
    if (renamed[state] == no_state) continue;
    result.add_state(labels[state]);
    for (const Edge& edge : dfa.edges(state)) {
      if (renamed[edge.target] != no_state) result.add_edge(edge.chars, renamed[edge.target]);
    }
  }
  if (kept == 0) result.add_state(0);
  return result;
}

Dfa product(const Dfa& a, const Dfa& b, Budget& budget,
            const std::function<Label(Label, Label)>& combine) {
  return run_together(a, b, false, false, budget, combine);
}

Dfa intersect(const Dfa& a, const Dfa& b, Budget& budget) {
  return run_together(a, b, true, true, budget, [](Label x, Label y) { return x != 0 && y != 0; });
}

Dfa unite(const Dfa& a, const Dfa& b, Budget& budget) {
  return product(a, b, budget, [](Label x, Label y) { return x != 0 || y != 0; });
}

Dfa subtract(const Dfa& a, const Dfa& b, Budget& budget) {
  return run_together(a, b, true, false, budget, [](Label x, Label y) { return x != 0 && y == 0; });
}

Dfa complement(const Dfa& dfa, Budget& budget) {
  return subtract(length_dfa(0, unbounded, budget), dfa, budget);
}

std::vector<std::uint32_t> distances(const Dfa& dfa, Budget& budget) {
  return distances_to(dfa, states_where(dfa, [&](State state) { return dfa.label(state) != 0; }),
                      budget);
}

std::vector<std::uint32_t> count_words(const Dfa& dfa, Budget& budget) {
  // A state is counted once all of its targets are. That never happens on or before a cycle.
  std::vector<std::uint32_t> counts(dfa.size(), unbounded);
  std::vector<std::uint32_t> counted_edges(dfa.size());
  const auto count_if_ready = [&](State state) {
    if (counted_edges[state] < dfa.edges(state).size()) return false;
    std::uint64_t sum = dfa.label(state) != 0 ? 1 : 0;
    for (const Edge& edge : dfa.edges(state)) {
      sum += std::uint64_t{edge.chars.size()} * counts[edge.target];
    }
    counts[state] = static_cast<std::uint32_t>(std::min<std::uint64_t>(sum, unbounded));
    return true;
  };
  ReverseEdges(dfa, budget).search(states_where(dfa, count_if_ready), [&](State source, State) {
    ++counted_edges[source];
    return count_if_ready(source);
  });
  return counts;
}

std::vector<std::string> list_words(const Dfa& dfa, Budget& budget) {
  std::vector<std::string> words;
  std::vector<std::pair<State, std::string>> pending{{0, ""}};
  while (!pending.empty()) {
    const auto [state, text] = std::move(pending.back());
    pending.pop_back();
    if (dfa.label(state) != 0) words.push_back(text);
    for (const Edge& edge : dfa.edges(state)) {
      for (char32_t c = edge.chars.first; c <= edge.chars.last; c = char_after(c)) {
        budget.spend(16 + text.size());
        append_utf8(pending.emplace_back(edge.target, text).second, c);
      }
    }
  }
  return words;
}

std::vector<bool> universal_states(const Dfa& dfa, Budget& budget) {
  const auto has_gap = [&](State state) {
    std::uint32_t chars = 0;
    for (const Edge& edge : dfa.edges(state)) chars += edge.chars.size();
    return chars < all_chars.size();
  };
  std::vector<bool> universal;
  for (const std::uint32_t steps : distances_to(dfa, states_where(dfa, has_gap), budget)) {
    universal.push_back(steps == unbounded);
  }
  return universal;
}

LengthTable::LengthTable(const Dfa& dfa, std::uint32_t min, std::uint32_t max, Budget& budget)
    : min_(min), max_(max), states_(dfa.size()), shortest_(distances(dfa, budget)) {
  for (std::size_t row = 0; row < min; ++row) {
    budget.spend(2 * states_ + dfa.edge_count());
    for (State state = 0; state < states_; ++state) {
      std::uint32_t best = unbounded;
      for (const Edge& edge : dfa.edges(state)) {
        best = std::min(best, shortest_[row * states_ + edge.target]);
      }
      shortest_.push_back(best == unbounded ? best : best + 1);
    }
  }
}

}  // namespace drywood::grammar
