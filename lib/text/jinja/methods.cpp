// The methods of strings, lists and dicts. None of them changes its receiver.
#include <algorithm>

#include "jinja/builtins.hpp"
#include "jinja/formatting.hpp"
#include "jinja/operators.hpp"

namespace drywood::jinja {
namespace {

template <Side side>
Value strip_method(const Call& call) {
  return {call.budget, strip(call.budget, call.self.text(), side, call.optional_text(0))};
}

template <Case target>
Value case_method(const Call& call) {
  return change_case(call.budget, call.self.text(), target);
}

template <Case wanted>
Value is_case_method(const Call& call) {
  return Value::of(has_only_case(call.budget, call.self.text(), wanted));
}

template <bool (*... accepts)(char32_t)>
Value all_chars_method(const Call& call) {
  bool all = !call.self.text().empty();
  for_each_char(call.budget, call.self.text(), [&](char32_t code, std::size_t, std::size_t) {
    all = all && (accepts(code) || ...);
  });
  return Value::of(all);
}

bool has_affix(const Call& call, const Value& affix, Side side) {
  const std::string_view text = call.self.text().bytes;
  const std::string_view part = affix.text().bytes;
  call.budget.copy(part.size());
  return side == Side::left ? text.starts_with(part) : text.ends_with(part);
}

template <Side side>
Value affix_method(const Call& call) {
  if (!call[0].is(Kind::tuple)) return Value::of(has_affix(call, call[0], side));
  return Value::of(std::any_of(call[0].list().begin(), call[0].list().end(),
                               [&](const Value& affix) { return has_affix(call, affix, side); }));
}

template <Side side>
Value remove_affix_method(const Call& call) {
  if (!has_affix(call, call[0], side)) return call.self;
  const TextView text = call.self.text();
  const std::size_t size = call[0].text().size();
  return {call.budget, text.substr(side == Side::left ? size : 0, text.size() - size)};
}

// The offset and size of the first white space from one side.
std::pair<std::size_t, std::size_t> find_space(Budget& budget, TextView text, Side from) {
  for (std::size_t i = 0; i < text.size(); ++i) {
    const std::size_t at = from == Side::left ? i : text.size() - 1 - i;
    const Utf8Char found = read_utf8(text.bytes.substr(at));
    budget.scan(0);
    if (is_space(found.code)) return {at, found.size};
  }
  return {npos, 0};
}

template <Side from>
Value split_method(const Call& call) {
  Budget& budget = call.budget;
  const std::optional<TextView> separator = call.optional_text(0);
  if (separator && separator->empty()) fail(ErrorCode::invalid_argument, "the separator is empty");
  const std::int64_t most = call.integer_or(1, -1);
  TextView rest = call.self.text();
  List parts(budget);
  for (std::int64_t done = 0;; ++done) {
    budget.step();
    if (!separator) rest = strip(budget, rest, from);
    if (done == most) break;
    const auto [at, size] =
        separator ? std::pair(search(budget, rest, *separator, from), separator->size())
                  : find_space(budget, rest, from);
    if (at == npos) break;
    const TextView before = rest.substr(0, at);
    const TextView after = rest.substr(at + size);
    parts.push({budget, from == Side::left ? before : after});
    rest = from == Side::left ? after : before;
  }
  if (separator || !rest.empty()) parts.push({budget, rest});
  if (from == Side::left) return parts;
  return slice(budget, std::move(parts), Value::none(), Value::none(), Value::of(std::int64_t{-1}));
}

template <Side from>
Value partition_method(const Call& call) {
  const TextView text = call.self.text();
  std::size_t size = call[0].text().size();
  std::size_t at = search(call.budget, text, call[0].text(), from);
  if (at == npos) {
    at = from == Side::left ? text.size() : 0;
    size = 0;
  }
  List parts(call.budget);
  for (const TextView part : {text.substr(0, at), text.substr(at, size), text.substr(at + size)}) {
    parts.push({call.budget, part});
  }
  return {std::move(parts), Kind::tuple};
}

template <Side from, bool required>
Value find_text_method(const Call& call) {
  const auto bound = [&](std::size_t i) { return call[i].given() ? call[i] : Value::none(); };
  const Value window = slice(call.budget, call.self, bound(1), bound(2), Value::none());
  const std::size_t at = search(call.budget, window.text(), call[0].text(), from);
  if (at == npos) {
    if (required) fail(ErrorCode::invalid_argument, "{} is not found", quote(call[0].text().bytes));
    return Value::of(std::int64_t{-1});
  }
  const Value tail = slice(call.budget, call.self, bound(1), Value::none(), Value::none());
  const std::size_t skipped = length(call.budget, call.self) - length(call.budget, tail);
  return Value::of(skipped + count_chars(call.budget, window.text().substr(0, at)));
}

Value count_text_method(const Call& call) {
  const TextView part = call[0].text();
  if (part.empty()) return Value::of(length(call.budget, call.self) + 1);
  const Text without = replace(call.budget, call.self.text(), part, "", -1);
  return Value::of((call.self.text().size() - without.view().size()) / part.size());
}

Value replace_method(const Call& call) {
  return replace(call.budget, call.self.text(), call[0].text(), call[1].text(),
                 call.integer_or(2, -1));
}

Value join_method(const Call& call) {
  const Value items = elements(call.budget, call[0]);
  Text out(call.budget);
  for (std::size_t i = 0; i < items.list().size(); ++i) {
    if (i > 0) out += call.self.text();
    out += items.list()[i].text();
  }
  return out;
}

Value splitlines_method(const Call& call) {
  return split_lines(call.budget, call.self.text(), call[0].truthy());
}

Value format_method(const Call& call) {
  return format_braces(call.budget, call.self.text(), call.arguments.positional,
                       call.named_arguments());
}

Value count_items_method(const Call& call) {
  std::size_t count = 0;
  for (const Value& item : call.self.list()) count += equal(call.budget, item, call[0]) ? 1 : 0;
  return Value::of(count);
}

Value index_method(const Call& call) {
  for (std::size_t i = 0; i < call.self.list().size(); ++i) {
    if (equal(call.budget, call.self.list()[i], call[0])) return Value::of(i);
  }
  fail(ErrorCode::invalid_argument, "the value is not in the list");
}

Value get_method(const Call& call) {
  if (const Value* found = call.self.dict().find(call[0])) return *found;
  return call.arguments.positional.size() > 1 ? call[1] : Value::none();
}

Value values_method(const Call& call) {
  List values(call.budget);
  for (const Value& value : call.self.dict().values()) values.push(value);
  return values;
}

Value keys_method(const Call& call) { return elements(call.budget, call.self); }
Value items_method(const Call& call) { return dict_items(call.budget, call.self.dict()); }
Value copy_method(const Call& call) { return call.self; }

constexpr Builtin string_methods[] = {
    {"strip", "chars", strip_method<Side::both>},
    {"lstrip", "chars", strip_method<Side::left>},
    {"rstrip", "chars", strip_method<Side::right>},
    {"startswith", "prefix", affix_method<Side::left>},
    {"endswith", "suffix", affix_method<Side::right>},
    {"removeprefix", "prefix", remove_affix_method<Side::left>},
    {"removesuffix", "suffix", remove_affix_method<Side::right>},
    {"split", "sep maxsplit", split_method<Side::left>},
    {"rsplit", "sep maxsplit", split_method<Side::right>},
    {"splitlines", "keepends", splitlines_method},
    {"partition", "sep", partition_method<Side::left>},
    {"rpartition", "sep", partition_method<Side::right>},
    {"find", "sub start end", find_text_method<Side::left, false>},
    {"rfind", "sub start end", find_text_method<Side::right, false>},
    {"index", "sub start end", find_text_method<Side::left, true>},
    {"rindex", "sub start end", find_text_method<Side::right, true>},
    {"count", "sub", count_text_method},
    {"replace", "old new count", replace_method},
    {"join", "iterable", join_method},
    {"format", "*", format_method},
    {"lower", "", case_method<Case::lower>},
    {"upper", "", case_method<Case::upper>},
    {"capitalize", "", case_method<Case::capitalize>},
    {"title", "", case_method<Case::title>},
    {"islower", "", is_case_method<Case::lower>},
    {"isupper", "", is_case_method<Case::upper>},
    {"isspace", "", all_chars_method<is_space>},
    {"isdigit", "", all_chars_method<is_digit>},
    {"isalpha", "", all_chars_method<is_letter>},
    {"isalnum", "", all_chars_method<is_letter, is_digit>},
};

constexpr Builtin list_methods[] = {
    {"copy", "", copy_method},
    {"count", "value", count_items_method},
    {"index", "value", index_method},
};

constexpr Builtin dict_methods[] = {
    {"copy", "", copy_method}, {"get", "*", get_method},      {"items", "", items_method},
    {"keys", "", keys_method}, {"values", "", values_method},
};

}  // namespace

const Builtin* find_method(const Value& self, std::string_view name) {
  if (self.is(Kind::string)) return find_builtin(string_methods, name);
  if (self.is(Kind::dict)) return find_builtin(dict_methods, name);
  return self.is_list() ? find_builtin(list_methods, name) : nullptr;
}

List split_lines(Budget& budget, TextView text, bool keep_ends) {
  constexpr std::u32string_view line_ends = U"\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029";
  List lines(budget);
  std::size_t start = 0;
  for_each_char(budget, text, [&](char32_t code, std::size_t at, std::size_t size) {
    if (at < start || line_ends.find(code) == npos) return;
    const std::size_t next = at + (text.bytes.substr(at, 2) == "\r\n" ? 2 : size);
    budget.step();
    lines.push({budget, text.substr(start, (keep_ends ? next : at) - start)});
    start = next;
  });
  if (start < text.size()) lines.push({budget, text.substr(start)});
  return lines;
}

bool has_only_case(Budget& budget, TextView text, Case wanted) {
  bool lower = false;
  bool upper = false;
  for_each_char(budget, text, [&](char32_t code, std::size_t, std::size_t) {
    lower = lower || is_lower(code);
    upper = upper || is_upper(code);
  });
  return lower != upper && lower == (wanted == Case::lower);
}

}  // namespace drywood::jinja
