// Filters on strings and numbers.
#include <algorithm>
#include <cmath>

#include "jinja/builtins.hpp"
#include "jinja/formatting.hpp"
#include "jinja/lookup.hpp"
#include "jinja/operators.hpp"
#include "jinja/printer.hpp"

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

// A string stands for itself, and a number for that many spaces.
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
    // Through text, which rounds the exact value as Python does.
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

constexpr Builtin scalar_filter_table[] = {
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
};

}  // namespace

std::span<const Builtin> scalar_filters() noexcept { return scalar_filter_table; }

}  // namespace drywood::jinja
