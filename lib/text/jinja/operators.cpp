#include "jinja/operators.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/compiler.hpp"
#include "jinja/builtins.hpp"
#include "jinja/formatting.hpp"

namespace drywood::jinja {
namespace {

struct Stride {
  std::int64_t first;
  std::int64_t step;
  std::int64_t count;

  std::size_t operator[](std::int64_t i) const {
    return static_cast<std::size_t>(first + i * step);
  }
};

Stride resolve_slice(std::size_t items, const Value& start, const Value& stop, const Value& by) {
  const auto size = static_cast<std::int64_t>(items);
  // Any step beyond the size gives the same items, so it is clamped to avoid overflow.
  const std::int64_t step = by.is(Kind::none) ? 1 : std::clamp(by.integer(), -size - 1, size + 1);
  if (step == 0) fail(ErrorCode::invalid_argument, "the step of a slice cannot be 0");
  const std::int64_t lowest = step > 0 ? 0 : -1;
  const std::int64_t highest = lowest + size;
  const auto bound = [&](const Value& value, std::int64_t fallback) {
    if (value.is(Kind::none)) return fallback;
    return std::clamp(value.integer() + (value.integer() < 0 ? size : 0), lowest, highest);
  };
  const std::int64_t first = bound(start, step > 0 ? lowest : highest);
  const std::int64_t distance = bound(stop, step > 0 ? highest : lowest) - first;
  return {first, step, std::max<std::int64_t>(0, (distance + step - (step > 0 ? 1 : -1)) / step)};
}

Text pick_chars(Budget& budget, TextView text, const Stride& stride) {
  MemoryLease lease(budget);
  lease.grow(text.size() * sizeof(std::uint32_t));
  std::vector<std::uint32_t> starts;
  starts.reserve(text.size() + 1);
  for_each_char(budget, text, [&](char32_t, std::size_t at, std::size_t) {
    starts.push_back(static_cast<std::uint32_t>(at));
  });
  starts.push_back(static_cast<std::uint32_t>(text.size()));
  const auto between = [&](std::size_t first, std::size_t end) {
    return text.substr(starts[first], starts[end] - starts[first]);
  };
  if (stride.step == 1) return Text(budget, between(stride[0], stride[stride.count]));
  Text out(budget);
  for (std::int64_t i = 0; i < stride.count; ++i) out += between(stride[i], stride[i] + 1);
  return out;
}

void refuse_overflow(bool overflowed) {
  if (overflowed) fail(ErrorCode::limit_exceeded, "an integer does not fit 64 bits");
}

std::int64_t integer_power(std::int64_t base, std::int64_t exponent) {
  std::int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) refuse_overflow(mul_overflows(result, base, result));
    if (exponent > 1) refuse_overflow(mul_overflows(base, base, base));
  }
  return result;
}

std::int64_t integer_arithmetic(std::string_view symbol, std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  if (symbol == "+") {
    refuse_overflow(add_overflows(a, b, result));
  } else if (symbol == "-") {
    refuse_overflow(sub_overflows(a, b, result));
  } else if (symbol == "*") {
    refuse_overflow(mul_overflows(a, b, result));
  } else if (symbol == "**") {
    result = integer_power(a, b);
  } else if (b == -1) {  // Dividing the lowest integer by it would trap.
    if (symbol == "//") refuse_overflow(sub_overflows(0, a, result));
  } else {
    const std::int64_t borrow = a % b != 0 && (a < 0) != (b < 0) ? 1 : 0;
    result = symbol == "//" ? a / b - borrow : a % b + borrow * b;
  }
  return result;
}

double real_arithmetic(std::string_view symbol, double a, double b) {
  if (symbol == "+") return a + b;
  if (symbol == "-") return a - b;
  if (symbol == "*") return a * b;
  if (symbol == "/") return a / b;
  if (symbol == "**") return std::pow(a, b);
  double rest = std::fmod(a, b);
  if (rest != 0 && (rest < 0) != (b < 0)) rest += b;
  return symbol == "%" ? std::copysign(rest, b) : std::round((a - rest) / b);
}

Value arithmetic(std::string_view symbol, const Value& a, const Value& b) {
  if ((symbol[0] == '/' || symbol == "%") && b.real() == 0) {
    fail(ErrorCode::invalid_argument, "division by zero");
  }
  if (a.is_integer() && b.is_integer() && symbol != "/" && (symbol != "**" || b.integer() >= 0)) {
    return Value::of(integer_arithmetic(symbol, a.integer(), b.integer()));
  }
  return Value::of(real_arithmetic(symbol, a.real(), b.real()));
}

Value add_markup(Budget& budget, const Value& a, const Value& b) {
  Text out(budget);
  for (const Value* part : {&a, &b}) {
    out += part->is_markup() ? part->text() : escape_html(budget, part->text()).view();
  }
  return Value::markup(std::move(out));
}

Value concatenate(Budget& budget, const Value& a, const Value& b) {
  Text out(budget);
  print(out, a);
  print(out, b);
  return out;
}

Value join_lists(Budget& budget, const Value& a, const Value& b) {
  List items(budget);
  for (const Value& item : a.list()) items.push(item);
  for (const Value& item : b.list()) items.push(item);
  return {std::move(items), a.kind()};
}

Value repeat_sequence(Budget& budget, const Value& value, std::int64_t times) {
  if (value.is(Kind::string)) {
    Text out(budget);
    out.repeat(value.text(), times);
    return out;
  }
  List items(budget);
  for (; times > 0 && !value.list().empty(); --times) {
    for (const Value& item : value.list()) items.push(item);
  }
  return {std::move(items), value.kind()};
}

}  // namespace

Value attribute(Budget& budget, const Value& value, std::string_view name) {
  if (!value.defined()) {
    fail(ErrorCode::invalid_argument, "cannot read {} of an undefined value", quote(name));
  }
  if (find_method(value, name) != nullptr) {
    return make_pair(budget, value, Value(budget, name), Kind::method);
  }
  const Value* found = nullptr;
  if (value.is(Kind::dict)) found = value.dict().find(name);
  if (value.is(Kind::name_space)) found = value.members().find(name);
  return found != nullptr ? *found : Value();
}

Value subscript(Budget& budget, const Value& value, const Value& key) {
  if (value.is(Kind::dict)) {
    if (const Value* found = value.dict().find(key)) return *found;
  }
  if (key.is(Kind::string)) return attribute(budget, value, key.text().bytes);
  if (!value.defined()) value.expected("something to index");
  if (!key.is_integer() || !(value.is_list() || value.is(Kind::string))) return {};
  const auto size = static_cast<std::int64_t>(length(budget, value));
  const std::int64_t index = key.integer() + (key.integer() < 0 ? size : 0);
  if (index < 0 || index >= size) return {};
  if (value.is_list()) return value.list()[static_cast<std::size_t>(index)];
  return pick_chars(budget, value.text(), {index, 1, 1});
}

Value slice(Budget& budget, const Value& value, const Value& start, const Value& stop,
            const Value& step) {
  if (!value.is_list() && !value.is(Kind::string)) value.expected("a string or a list to slice");
  const Stride stride = resolve_slice(length(budget, value), start, stop, step);
  if (value.is(Kind::string)) return pick_chars(budget, value.text(), stride);
  List items(budget);
  for (std::int64_t i = 0; i < stride.count; ++i) items.push(value.list()[stride[i]]);
  return {std::move(items), value.kind()};
}

std::size_t length(Budget& budget, const Value& value) {
  if (value.is(Kind::string)) return count_chars(budget, value.text());
  if (value.is(Kind::dict)) return value.dict().size();
  if (value.is_list()) return value.list().size();
  if (value.defined()) value.expected("something with a length");
  return 0;
}

bool contains(Budget& budget, const Value& container, const Value& part) {
  if (container.is(Kind::string)) return search(budget, container.text(), part.text()) != npos;
  if (container.is(Kind::dict)) return container.dict().find(part) != nullptr;
  const Value items = elements(budget, container);
  return std::any_of(items.list().begin(), items.list().end(),
                     [&](const Value& item) { return equal(budget, item, part); });
}

Value elements(Budget& budget, const Value& value) {
  if (value.is_list()) return value;
  List items(budget);
  if (value.is(Kind::string)) {
    for_each_char(budget, value.text(), [&](char32_t, std::size_t at, std::size_t size) {
      budget.step();
      items.push(Value(budget, value.text().substr(at, size)));
    });
  } else if (value.is(Kind::dict)) {
    for (const Value& key : value.dict().keys()) items.push(key);
  } else if (value.defined()) {
    value.expected("a list, a dict or a string");
  }
  return items;
}

List dict_items(Budget& budget, const Dict& dict) {
  List items(budget);
  for (std::size_t i = 0; i < dict.size(); ++i) {
    budget.step();
    items.push(make_pair(budget, dict.keys()[i], dict.values()[i]));
  }
  return items;
}

std::vector<std::size_t> sorted_order(Budget& budget, const List& keys, bool descending) {
  std::vector<std::size_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) {
    budget.step();
    const std::partial_ordering ordering = compare(budget, keys[a], keys[b]);
    if (ordering == std::partial_ordering::unordered) {
      fail(ErrorCode::invalid_argument, "cannot sort NaN");
    }
    return descending ? std::is_gt(ordering) : std::is_lt(ordering);
  });
  return order;
}

Value apply_operator(Budget& budget, std::string_view symbol, const Value& a, const Value& b) {
  if (symbol == "~") return concatenate(budget, a, b);
  if (a.is_number() && b.is_number()) return arithmetic(symbol, a, b);
  const auto is_sequence = [](const Value& v) { return v.is(Kind::string) || v.is_list(); };
  if (symbol == "+" && a.kind() == b.kind() && is_sequence(a)) {
    if (a.is_list()) return join_lists(budget, a, b);
    return a.is_markup() || b.is_markup() ? add_markup(budget, a, b) : concatenate(budget, a, b);
  }
  if (symbol == "*" && is_sequence(a) && b.is_integer()) {
    return repeat_sequence(budget, a, b.integer());
  }
  if (symbol == "*" && a.is_integer() && is_sequence(b)) {
    return repeat_sequence(budget, b, a.integer());
  }
  if (symbol == "%" && a.is(Kind::string)) return format_percent(budget, a.text(), b);
  fail(ErrorCode::invalid_argument, "cannot apply {} to {} and {}", symbol, a.kind_name(),
       b.kind_name());
}

bool apply_comparison(Budget& budget, std::string_view symbol, const Value& a, const Value& b) {
  if (symbol == "==") return equal(budget, a, b);
  if (symbol == "!=") return !equal(budget, a, b);
  if (symbol == "in") return contains(budget, b, a);
  if (symbol == "not in") return !contains(budget, b, a);
  const std::partial_ordering ordering = compare(budget, a, b);
  if (std::is_eq(ordering)) return symbol.ends_with('=');
  return symbol[0] == '<' ? std::is_lt(ordering) : std::is_gt(ordering);
}

Value negate(const Value& value) {
  if (value.is_integer()) return Value::of(integer_arithmetic("-", 0, value.integer()));
  return Value::of(-value.real());
}

}  // namespace drywood::jinja
