#include "grammar/earley.hpp"

#include <set>
#include <tuple>

namespace drywood::grammar {

using SymbolKind = Grammar::Symbol::Kind;

EarleyAutomaton::EarleyAutomaton(const Grammar& grammar, Budget& budget)
    : grammar_(grammar), budget_(budget) {
  close({{0, 0, whole_text}});
}

auto EarleyAutomaton::item_order() const {
  return [this](const Item& a, const Item& b) {
    const Grammar::Symbol& x = grammar_.symbols[a.position];
    const Grammar::Symbol& y = grammar_.symbols[b.position];
    return std::tie(x.kind, x.index, a.position, a.rule, a.origin) <
           std::tie(y.kind, y.index, b.position, b.rule, b.origin);
  };
}

std::span<const EarleyAutomaton::Item> EarleyAutomaton::waiting_for(State state,
                                                                    std::uint32_t rule) const {
  const std::vector<Item>& items = sets_[state];
  const auto first_from = [&](std::uint32_t bound) {
    return std::partition_point(items.begin(), items.end(), [&](const Item& item) {
      const Grammar::Symbol next = grammar_.symbols[item.position];
      return next.kind == SymbolKind::rule && next.index < bound;
    });
  };
  return {first_from(rule), first_from(rule + 1)};
}

std::span<const EarleyAutomaton::Item> EarleyAutomaton::reading(State state) const {
  const std::vector<Item>& items = sets_[state];
  const auto first_from = [&](SymbolKind kind) {
    return std::partition_point(items.begin(), items.end(), [&](const Item& item) {
      return grammar_.symbols[item.position].kind < kind;
    });
  };
  return {first_from(SymbolKind::chars), first_from(SymbolKind::end)};
}

// The part of a set that matters once `rule` is complete: the items that wait for it, those that
// wait for them in turn, and so on.
State EarleyAutomaton::waiters_of(State state, std::uint32_t rule) {
  budget_.spend(8);
  if (const auto known = waiters_.find({state, rule}); known != waiters_.end())
    return known->second;
  std::vector<Item> items;
  std::set<std::uint32_t> seen{rule};
  for (std::vector<std::uint32_t> pending{rule}; !pending.empty();) {
    const std::span<const Item> waiting = waiting_for(state, pending.back());
    pending.pop_back();
    budget_.spend(32 + 16 * waiting.size());
    for (const Item& item : waiting) {
      items.push_back(item);
      if (item.origin == own_set && seen.insert(item.rule).second) pending.push_back(item.rule);
    }
  }
  std::sort(items.begin(), items.end(), item_order());
  const State waiters = intern(items);
  reserve_memory(64);
  waiters_.emplace(std::pair(state, rule), waiters);
  return waiters;
}

// Leo's optimization: if only one item waits for a rule and has nothing after it, completing the
// rule completes that item too, so the item is skipped. Right recursion then adds no states.
EarleyAutomaton::Item EarleyAutomaton::advanced(Item item, State state) {
  ++item.position;
  if (item.origin != own_set) return item;
  item.origin = state;
  while (item.origin != whole_text) {
    budget_.spend(8);
    const std::span<const Item> waiting = waiting_for(item.origin, item.rule);
    if (waiting.size() != 1) break;
    if (grammar_.symbols[waiting[0].position + 1].kind != SymbolKind::end) break;
    item.rule = waiting[0].rule;
    if (waiting[0].origin != own_set) item.origin = waiting[0].origin;
  }
  if (item.origin == state) item.origin = waiters_of(state, item.rule);
  return item;
}

std::span<const Edge> EarleyAutomaton::edges(State state) {
  std::optional<std::vector<Edge>>& known = edges_[state];
  if (known) return *known;
  std::vector<const CharSet*> sets;
  for (const Item& item : reading(state)) {
    sets.push_back(&grammar_.char_sets[grammar_.symbols[item.position].index]);
  }
  std::vector<Edge> found;
  partition(sets, budget_, [&](CharRange chars, const std::vector<std::uint32_t>&) {
    found.push_back({chars, no_state});
  });
  reserve_memory(found.capacity() * sizeof(Edge));
  return known.emplace(std::move(found));
}

State EarleyAutomaton::scan(State state, const Edge& edge) {
  std::vector<Item> scanned;
  const char32_t c = edge.chars.first;
  for (const Item& item : reading(state)) {
    budget_.spend(4);
    const auto& ranges = grammar_.char_sets[grammar_.symbols[item.position].index].ranges();
    const auto range = std::partition_point(ranges.begin(), ranges.end(),
                                            [c](CharRange each) { return each.last < c; });
    if (range != ranges.end() && range->first <= c) scanned.push_back(advanced(item, state));
  }
  const State target = close(std::move(scanned));
  std::vector<Edge>& known = *edges_[state];
  return known[static_cast<std::size_t>(&edge - known.data())].target = target;
}

// Predicts and completes until nothing is new. An item steps over a nullable rule at once (Aycock
// and Horspool), so a production that began in this set never needs completing in it.
State EarleyAutomaton::close(std::vector<Item> pending) {
  std::set<Item, decltype(item_order())> seen(item_order());
  bool accepts = false;
  while (!pending.empty()) {
    budget_.spend(32);
    const Item item = pending.back();
    pending.pop_back();
    if (!seen.insert(item).second) continue;
    const Grammar::Symbol next = grammar_.symbols[item.position];
    if (next.kind == SymbolKind::rule) {
      const Grammar::Rule& rule = grammar_.rules[next.index];
      for (const std::uint32_t first : rule.productions) {
        pending.push_back({first, next.index, own_set});
      }
      if (rule.nullable) pending.push_back({item.position + 1, item.rule, item.origin});
    } else if (next.kind == SymbolKind::end && item.origin == whole_text) {
      accepts = true;
    } else if (next.kind == SymbolKind::end && item.origin != own_set) {
      for (const Item& waiting : waiting_for(item.origin, item.rule)) {
        pending.push_back(advanced(waiting, item.origin));
      }
    }
  }

  std::vector<Item> items;
  for (const Item& item : seen) {
    if (grammar_.symbols[item.position].kind != SymbolKind::end) items.push_back(item);
  }
  if (accepts) items.push_back(finished_root);
  return intern(items);
}

State EarleyAutomaton::intern(const std::vector<Item>& items) {
  const State next = sets_.size();
  edges_.resize(next + 1);
  const State state = sets_.intern(items);
  if (state == next) reserve_memory(items.size() * sizeof(Item) + 128);
  return state;
}

void EarleyAutomaton::reserve_memory(std::size_t bytes) {
  bytes_ += bytes;
  if (bytes_ > max_state_bytes) fail_state_memory();
}

}  // namespace drywood::grammar
