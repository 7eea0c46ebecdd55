// Filters on lists and dicts.
#include <algorithm>

#include "jinja/builtins.hpp"
#include "jinja/formatting.hpp"
#include "jinja/lookup.hpp"
#include "jinja/operators.hpp"
#include "jinja/printer.hpp"

namespace drywood::jinja {
namespace {

// Follows an `attribute` argument, which is an index or a path such as "function.name".
// `fallback` stands in for whatever is missing on the way.
Value follow(Budget& budget, Value item, const Value& path, const Value& fallback = {}) {
  const auto descend = [&](const Value& key) {
    budget.step();
    item = subscript(budget, item, key);
    if (!item.defined() && fallback.given()) item = fallback;
  };
  if (path.is(Kind::string)) {
    const std::string_view parts = path.text().bytes;
    budget.scan(parts.size());
    for (std::size_t at = 0; at <= parts.size();) {
      const std::string_view part = parts.substr(at, parts.find('.', at) - at);
      const auto index = parse_number<std::size_t>(part);
      descend(index ? Value::of(*index) : Value(budget, part));
      at += part.size() + 1;
    }
  } else if (path.given()) {
    descend(path);
  }
  return item;
}

// What each item is sorted or compared by.
List keys_of(Budget& budget, const List& items, const Value& path, bool case_sensitive) {
  List keys(budget);
  for (const Value& item : items) {
    budget.step();
    Value key = follow(budget, item, path);
    if (!case_sensitive && key.is(Kind::string)) key = change_case(budget, key.text(), Case::lower);
    keys.push(std::move(key));
  }
  return keys;
}

Value sorted_by(Budget& budget, const List& items, const List& keys, bool descending) {
  List sorted(budget);
  for (const std::size_t i : sorted_order(budget, keys, descending)) sorted.push(items[i]);
  return sorted;
}

// The arguments from `first` on, for the filter or test that runs on each item.
Arguments arguments_from(const Call& call, std::size_t first) {
  const std::vector<Value>& all = call.arguments.positional;
  const auto skipped = static_cast<std::ptrdiff_t>(std::min(first, all.size()));
  return {{all.begin() + skipped, all.end()}, call.arguments.named};
}

// Jinja's `map` and `select` take none, and anything else false, as empty.
Value elements_if_any(const Call& call) {
  return elements(call.budget, call.self.truthy() ? call.self : Value());
}

Value length_filter(const Call& call) { return Value::of(length(call.budget, call.self)); }

Value list_filter(const Call& call) {
  const Value items = elements(call.budget, call.self);
  return items.is(Kind::list) ? items : keys_of(call.budget, items.list(), {}, true);
}

template <std::int64_t index>
Value end_filter(const Call& call) {
  const Value items = call.self.is(Kind::string) ? call.self : elements(call.budget, call.self);
  return subscript(call.budget, items, Value::of(index));
}

Value reverse_filter(const Call& call) {
  const Value items = call.self.is(Kind::string) ? call.self : list_filter(call);
  return slice(call.budget, items, Value::none(), Value::none(), Value::of(std::int64_t{-1}));
}

Value items_filter(const Call& call) {
  return {call.self.defined() ? dict_items(call.budget, call.self.dict()) : List(call.budget),
          Kind::generator};
}

Value join_filter(const Call& call) {
  const List items = keys_of(call.budget, elements(call.budget, call.self).list(), call[1], true);
  Text out(call.budget);
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (i > 0) print(out, call[0]);
    print(out, items[i]);
  }
  return out;
}

Value sum_filter(const Call& call) {
  const List items = keys_of(call.budget, elements(call.budget, call.self).list(), call[0], true);
  Value sum = call[1].defined() ? call[1] : Value::of(std::int64_t{0});
  for (const Value& item : items) sum = apply_operator(call.budget, "+", sum, item);
  return sum;
}

Value sort_filter(const Call& call) {
  if (call[2].is(Kind::string) && search(call.budget, call[2].text(), ",") != npos) {
    fail(ErrorCode::unsupported, "sort by several attributes is not supported");
  }
  const Value items = elements(call.budget, call.self);
  const List keys = keys_of(call.budget, items.list(), call[2], call[1].truthy());
  return sorted_by(call.budget, items.list(), keys, call[0].truthy());
}

Value dictsort_filter(const Call& call) {
  const std::string_view by = call.optional_text(1).value_or("key").bytes;
  if (by != "key" && by != "value") call[1].expected("'key' or 'value'");
  const Dict& dict = call.self.dict();
  const List keys =
      keys_of(call.budget, by == "key" ? dict.keys() : dict.values(), {}, call[0].truthy());
  return sorted_by(call.budget, dict_items(call.budget, dict), keys, call[2].truthy());
}

template <char better>
Value extreme_filter(const Call& call) {
  const Value items = elements(call.budget, call.self);
  const List keys = keys_of(call.budget, items.list(), call[1], call[0].truthy());
  if (keys.empty()) return {};
  constexpr char symbol[] = {better, '\0'};
  std::size_t best = 0;
  for (std::size_t i = 1; i < keys.size(); ++i) {
    if (apply_comparison(call.budget, symbol, keys[i], keys[best])) best = i;
  }
  return items.list()[best];
}

Value unique_filter(const Call& call) {
  const Value items = elements(call.budget, call.self);
  const List keys = keys_of(call.budget, items.list(), call[1], call[0].truthy());
  Dict seen(call.budget);
  List kept(call.budget);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    seen.set(keys[i], {});
    if (seen.size() > kept.size()) kept.push(items.list()[i]);
  }
  return {std::move(kept), Kind::generator};
}

Value batch_filter(const Call& call) {
  if (call[0].integer() < 1) call[0].expected("a batch size of 1 or more");
  const auto size = static_cast<std::uint64_t>(call[0].integer());
  const Value items = elements(call.budget, call.self);
  List batches(call.budget);
  for (std::size_t next = 0; next < items.list().size();) {
    call.budget.step();
    List batch(call.budget);
    while (batch.size() < size && next < items.list().size()) batch.push(items.list()[next++]);
    while (batch.size() < size && call[1].given()) batch.push(call[1]);
    batches.push(std::move(batch));
  }
  return {std::move(batches), Kind::generator};
}

Value map_filter(const Call& call) {
  const Dict named = call.named_arguments();
  const Value* path = call[0].defined() ? nullptr : named.find("attribute");
  const Value* fallback = named.find("default");
  const Value items = elements_if_any(call);
  List mapped(call.budget);
  for (const Value& item : items.list()) {
    if (path != nullptr) {
      mapped.push(follow(call.budget, item, *path, fallback != nullptr ? *fallback : Value()));
    } else {
      const Builtin& filter = find_filter(call[0].text().bytes);
      mapped.push(invoke(call.context, filter, item, arguments_from(call, 1)));
    }
  }
  return {std::move(mapped), Kind::generator};
}

template <bool keep, bool by_attribute>
Value select_filter(const Call& call) {
  constexpr std::size_t test = by_attribute ? 1 : 0;
  const Value items = elements_if_any(call);
  List kept(call.budget);
  for (const Value& item : items.list()) {
    call.budget.step();
    Value verdict = by_attribute ? follow(call.budget, item, call[0]) : item;
    if (call[test].defined()) {
      verdict = invoke(call.context, find_test(call[test].text().bytes), verdict,
                       arguments_from(call, test + 1));
    }
    if (verdict.truthy() == keep) kept.push(item);
  }
  return {std::move(kept), Kind::generator};
}

constexpr Builtin sequence_filter_table[] = {
    {"length", "", length_filter},
    {"count", "", length_filter},
    {"list", "", list_filter},
    {"first", "", end_filter<0>},
    {"last", "", end_filter<-1>},
    {"reverse", "", reverse_filter},
    {"items", "", items_filter},
    {"join", "d attribute", join_filter},
    {"sum", "attribute start", sum_filter},
    {"sort", "reverse case_sensitive attribute", sort_filter},
    {"dictsort", "case_sensitive by reverse", dictsort_filter},
    {"min", "case_sensitive attribute", extreme_filter<'<'>},
    {"max", "case_sensitive attribute", extreme_filter<'>'>},
    {"unique", "case_sensitive attribute", unique_filter},
    {"batch", "linecount fill_with", batch_filter},
    {"map", "*", map_filter},
    {"select", "*", select_filter<true, false>},
    {"reject", "*", select_filter<false, false>},
    {"selectattr", "*", select_filter<true, true>},
    {"rejectattr", "*", select_filter<false, true>},
};

}  // namespace

std::span<const Builtin> sequence_filters() noexcept { return sequence_filter_table; }

}  // namespace drywood::jinja
