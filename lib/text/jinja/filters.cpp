// The filters: first those on strings and numbers, then those on lists and dicts.
#include <algorithm>
#include <cmath>

#include "jinja/builtins.hpp"
#include "jinja/formatting.hpp"
#include "jinja/operators.hpp"

namespace drywood::jinja {
namespace {

Value string_filter(const Call& call) { return stringify(call.budget, call.self); }

Value default_filter(const Call& call) {
  if (call[1].truthy() ? call.self.truthy() : call.self.defined()) return call.self;
  return call[0].defined() ? call[0] : Value(call.budget, "");
}

template <Case target>
Value case_filter(const Call& call) {
  return change_case(call.budget, string_filter(call).text(), target);
}

Value trim_filter(const Call& call) {
  return {call.budget,
          strip(call.budget, string_filter(call).text(), Side::both, call.optional_text(0))};
}

Value replace_filter(const Call& call) {
  return replace(call.budget, string_filter(call).text(), stringify(call.budget, call[0]).text(),
                 stringify(call.budget, call[1]).text(), call.integer_or(2, -1));
}

Value safe_filter(const Call& call) {
  return Value::markup(Text(call.budget, string_filter(call).text()));
}

Value escape_filter(const Call& call) {
  if (call.self.is_markup()) return call.self;
  return Value::markup(escape_html(call.budget, string_filter(call).text()));
}

// An indentation is given either as a string or as a number of spaces.
Value indentation(Budget& budget, const Value& width) {
  if (width.is(Kind::string)) return width;
  Text spaces(budget);
  spaces.repeat(" ", width.integer());
  return spaces;
}

Value indent_filter(const Call& call) {
  const Value indent =
      call[0].defined() ? indentation(call.budget, call[0]) : Value(call.budget, "    ");
  Text text(call.budget, call.self.text());
  text += "\n";  // So that a final line break starts one more line.
  const List lines = split_lines(call.budget, text.view(), false);
  Text out(call.budget);
  for (std::size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) out += "\n";
    if (i == 0 ? call[1].truthy() : lines[i].truthy() || call[2].truthy()) out += indent.text();
    out += lines[i].text();
  }
  return out;
}

Value center_filter(const Call& call) {
  const Value text = string_filter(call);
  const auto size = static_cast<std::int64_t>(length(call.budget, text));
  const std::int64_t width = std::max(call.integer_or(0, 80), size);
  const std::int64_t margin = width - size;
  const std::int64_t left = margin / 2 + (margin & width & 1);
  Text out(call.budget);
  out.repeat(" ", left);
  out += text.text();
  out.repeat(" ", margin - left);
  return out;
}

Value truncate_filter(const Call& call) {
  const std::int64_t most = call.integer_or(0, 255);
  const TextView end = call.optional_text(2).value_or("...");
  const auto end_size = static_cast<std::int64_t>(count_chars(call.budget, end));
  if (most < end_size) fail(ErrorCode::invalid_argument, "truncate: the ending is too long");
  const auto size = static_cast<std::int64_t>(length(call.budget, call.self));
  if (size - most <= call.integer_or(3, 5)) return call.self;
  const Value head =
      slice(call.budget, call.self, Value::none(), Value::of(most - end_size), Value::none());
  Text out(call.budget,
           head.text().substr(0, call[1].truthy() ? npos : head.text().bytes.rfind(' ')));
  out += end;
  return out;
}

Value wordcount_filter(const Call& call) {
  std::size_t words = 0;
  bool inside = false;
  for_each_char(call.budget, string_filter(call).text(),
                [&](char32_t code, std::size_t, std::size_t) {
                  const bool was_inside =
                      std::exchange(inside, is_letter(code) || is_digit(code) || code == '_');
                  if (inside && !was_inside) ++words;
                });
  return Value::of(words);
}

Value format_filter(const Call& call) {
  List positional(call.budget);
  for (const Value& argument : call.arguments.positional) positional.push(argument);
  const Value arguments = call.arguments.named.empty() ? Value(std::move(positional), Kind::tuple)
                                                       : Value(call.named_arguments());
  return format_percent(call.budget, string_filter(call).text(), arguments);
}

Value tojson_filter(const Call& call) {
  JsonStyle style;
  style.ensure_ascii = call[0].truthy();
  style.sort_keys = call[3].truthy();
  const Value indent = call[1].given() ? indentation(call.budget, call[1]) : Value();
  if (indent.defined()) {
    style.indent = indent.text();
    style.item_separator = ",";
  }
  if (call[2].given()) {
    if (call[2].list().size() != 2) call[2].expected("two separators");
    style.item_separator = call[2].list()[0].text();
    style.key_separator = call[2].list()[1].text();
  }
  Text out(call.budget);
  print_json(out, call.self, style);
  return out;
}

// The part of a string that `parse_number` should read.
std::string_view number_text(const Call& call) {
  std::string_view text = strip(call.budget, call.self.text(), Side::both).bytes;
  call.budget.scan(text.size());
  if (text.starts_with('+')) text.remove_prefix(1);
  return text;
}

std::optional<double> to_real(const Call& call) {
  if (call.self.is(Kind::string)) return parse_number<double>(number_text(call));
  if (call.self.is_number() || !call.self.defined()) return call.self.real();
  return std::nullopt;
}

Value float_filter(const Call& call) {
  if (const auto real = to_real(call)) return Value::of(*real);
  return call[0].defined() ? call[0] : Value::of(0.0);
}

Value int_filter(const Call& call) {
  if (call.self.is_integer()) return Value::of(call.self.integer());
  if (call.self.is(Kind::string)) {
    const std::int64_t base = call.integer_or(1, 10);
    if (base < 2 || base > 36) call[1].expected("a base from 2 to 36");
    std::string_view text = number_text(call);
    const std::string_view prefix = base == 16 ? "0x" : base == 8 ? "0o" : base == 2 ? "0b" : "";
    if (text.starts_with(prefix)) text.remove_prefix(prefix.size());
    const auto whole = parse_number<std::int64_t>(text, static_cast<int>(base));
    if (whole) return Value::of(*whole);
  }
  if (const auto real = to_real(call); real && std::isfinite(*real)) {
    if (const auto whole = truncate_real(*real)) return Value::of(*whole);
    fail(ErrorCode::limit_exceeded, "an integer does not fit 64 bits");
  }
  return call[0].defined() ? call[0] : Value::of(std::int64_t{0});
}

Value abs_filter(const Call& call) {
  if (!call.self.is_integer()) return Value::of(std::abs(call.self.real()));
  return call.self.integer() < 0 ? negate(call.self) : Value::of(call.self.integer());
}

Value round_filter(const Call& call) {
  const std::int64_t digits = call.integer_or(0, 0);
  const std::string_view method = call.optional_text(1).value_or("common").bytes;
  if (digits < 0 || digits > 22) {
    fail(ErrorCode::unsupported, "round: expected 0 to 22 digits, found {}", digits);
  }
  const double value = call.self.real();
  if (method == "common") {
    if (call.self.is_integer()) return call.self;
    // Formatting and parsing again rounds the exact binary value, as Python does.
    const std::string text = format_text("{:.{}f}", value, static_cast<int>(digits));
    call.budget.scan(16 * text.size());
    return Value::of(parse_number<double>(text).value_or(value));
  }
  if (method != "ceil" && method != "floor") call[1].expected("'common', 'ceil' or 'floor'");
  double scale = 1;
  for (std::int64_t i = 0; i < digits; ++i) scale *= 10;
  return Value::of((method == "ceil" ? std::ceil(value * scale) : std::floor(value * scale)) /
                   scale);
}

Value attr_filter(const Call& call) {
  Value found = attribute(call.budget, call.self, call[0].text().bytes);
  return call.self.is(Kind::dict) && !found.is(Kind::method) ? Value() : found;
}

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

// Jinja's `map` and `select` treat none, and any other false value, as an empty list.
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

constexpr Builtin filter_table[] = {
    {"trim", "chars", trim_filter},
    {"tojson", "ensure_ascii indent separators sort_keys", tojson_filter},
    {"string", "", string_filter},
    {"default", "default_value boolean", default_filter},
    {"d", "default_value boolean", default_filter},
    {"lower", "", case_filter<Case::lower>},
    {"upper", "", case_filter<Case::upper>},
    {"capitalize", "", case_filter<Case::capitalize>},
    {"title", "", case_filter<Case::words>},
    {"replace", "old new count", replace_filter},
    {"safe", "", safe_filter},
    {"escape", "", escape_filter},
    {"e", "", escape_filter},
    {"indent", "width first blank", indent_filter},
    {"center", "width", center_filter},
    {"truncate", "length killwords end leeway", truncate_filter},
    {"wordcount", "", wordcount_filter},
    {"format", "*", format_filter},
    {"float", "default", float_filter},
    {"int", "default base", int_filter},
    {"abs", "", abs_filter},
    {"round", "precision method", round_filter},
    {"attr", "name", attr_filter},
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

const Builtin& find_filter(std::string_view name) {
  if (const Builtin* found = find_builtin(filter_table, name)) return *found;
  fail(ErrorCode::unsupported, "the filter {} is not supported", quote(name));
}

}  // namespace drywood::jinja
