#include "jinja/operators.hpp"

#include <cmath>

#include "jinja/formatting.hpp"
#include "jinja/lookup.hpp"
#include "jinja/printer.hpp"

namespace drywood::jinja {
namespace {

void refuse_overflow(bool overflowed) {
  if (overflowed) fail(ErrorCode::limit_exceeded, "an integer does not fit 64 bits");
}

std::int64_t integer_power(std::int64_t base, std::int64_t exponent) {
  std::int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) refuse_overflow(__builtin_mul_overflow(result, base, &result));
    if (exponent > 1) refuse_overflow(__builtin_mul_overflow(base, base, &base));
  }
  return result;
}

std::int64_t integer_arithmetic(std::string_view symbol, std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  if (symbol == "+") {
    refuse_overflow(__builtin_add_overflow(a, b, &result));
  } else if (symbol == "-") {
    refuse_overflow(__builtin_sub_overflow(a, b, &result));
  } else if (symbol == "*") {
    refuse_overflow(__builtin_mul_overflow(a, b, &result));
  } else if (symbol == "**") {
    result = integer_power(a, b);
  } else if (b == -1) {  // Dividing the lowest integer by it would trap.
    if (symbol == "//") refuse_overflow(__builtin_sub_overflow(0, a, &result));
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
