#include "jinja/formatting.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "jinja/operators.hpp"

namespace drywood::jinja {
namespace {

std::string real_text(double value) {
  if (std::isnan(value)) return "nan";
  // fmt picks the same digits and the same notation as Python, but leaves out ".0".
  std::string text = format_text("{}", value);
  if (text.find_first_not_of("-0123456789") == npos) text += ".0";
  return text;
}

// `escape` gives a character's replacement, or nothing to keep it.
template <class Escape>
void print_quoted(Text& out, TextView text, char delimiter, Escape escape) {
  out += std::string_view(&delimiter, 1);
  std::size_t written = 0;
  for_each_char(out.budget(), text, [&](char32_t code, std::size_t at, std::size_t size) {
    std::string replacement;
    switch (code) {
      case '\\': replacement = "\\\\"; break;
      case '\n': replacement = "\\n"; break;
      case '\r': replacement = "\\r"; break;
      case '\t': replacement = "\\t"; break;
      default:
        replacement = code == static_cast<char32_t>(delimiter) ? std::string{'\\', delimiter}
                                                               : escape(std::uint32_t{code});
    }
    if (replacement.empty()) return;
    out.budget().step();
    out += text.substr(written, at - written);
    out.append(replacement, text.mark(at));
    written = at + size;
  });
  out += text.substr(written);
  out += std::string_view(&delimiter, 1);
}

void print_string_repr(Text& out, TextView text) {
  const bool double_quotes = text.bytes.find('\'') != npos && text.bytes.find('"') == npos;
  print_quoted(out, text, double_quotes ? '"' : '\'', [](std::uint32_t code) {
    if (is_printable(code)) return std::string();
    if (code < 0x100) return format_text("\\x{:02x}", code);
    return code < 0x10000 ? format_text("\\u{:04x}", code) : format_text("\\U{:08x}", code);
  });
}

void print_json_string(Text& out, TextView text, bool ensure_ascii) {
  print_quoted(out, text, '"', [&](std::uint32_t code) -> std::string {
    if (code == '\b') return "\\b";
    if (code == '\f') return "\\f";
    if (code >= 0x20 && (code < 0x7F || !ensure_ascii)) return {};
    if (code < 0x10000) return format_text("\\u{:04x}", code);
    return format_text("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
  });
}

void print_json_scalar(Text& out, const Value& value, bool ensure_ascii) {
  if (value.is(Kind::string)) {
    print_json_string(out, value.text(), ensure_ascii);
  } else if (value.is(Kind::none)) {
    out += "null";
  } else if (value.is(Kind::boolean)) {
    out += value.truthy() ? "true" : "false";
  } else if (!value.is_number()) {
    value.expected("a value that JSON can hold");
  } else if (std::isfinite(value.real())) {
    print(out, value);
  } else {
    out += std::isnan(value.real()) ? "NaN" : value.real() > 0 ? "Infinity" : "-Infinity";
  }
}

void print_json_key(Text& out, const Value& key, const JsonStyle& style) {
  const char* const delimiter = key.is(Kind::string) ? "" : "\"";
  out += delimiter;
  print_json_scalar(out, key, style.ensure_ascii);
  out += delimiter;
  out += style.key_separator;
}

void print_json_break(Text& out, const JsonStyle& style, std::int64_t level) {
  if (!style.indent) return;
  out += "\n";
  out.repeat(*style.indent, level);
}

void print_scalar(Text& out, const Value& value) {
  switch (value.kind()) {
    case Kind::undefined: out += "Undefined"; break;
    case Kind::none: out += "None"; break;
    case Kind::boolean: out += value.truthy() ? "True" : "False"; break;
    case Kind::integer: out += std::to_string(value.integer()); break;
    case Kind::real: out += real_text(value.real()); break;
    case Kind::string: print_string_repr(out, value.text()); break;
    default: fail(ErrorCode::unsupported, "cannot print {}", value.kind_name());
  }
}

[[noreturn]] void refuse_format(TextView rest) {
  fail(ErrorCode::unsupported, "the format at {} is not supported", quote(rest.bytes));
}

[[noreturn]] void refuse_format_arguments(TextView pattern) {
  fail(ErrorCode::invalid_argument, "the arguments do not match the format {}",
       quote(pattern.bytes));
}

// Copies up to the next of `stops` and moves `rest` there. False at the end of the text.
bool copy_until(Text& out, TextView& rest, std::string_view stops) {
  const std::size_t at = std::min(rest.bytes.find_first_of(stops), rest.size());
  out.budget().step();
  out.budget().scan(at);
  out += rest.substr(0, at);
  rest = rest.substr(at);
  return !rest.empty();
}

struct Conversion {
  char flag = ' ';
  int width = 0;
  std::optional<int> precision;
  char type = '\0';
};

// Reads [-0][width][.precision]type from the start of `rest`.
Conversion read_conversion(TextView& rest) {
  const auto take = [&](std::string_view allowed, std::size_t most) {
    const std::string_view start = rest.bytes.substr(0, most);
    const std::string_view taken = start.substr(0, start.find_first_not_of(allowed));
    rest = rest.substr(taken.size());
    return taken;
  };
  const auto take_number = [&] { return parse_number<int>(take("0123456789", 2)).value_or(0); };
  Conversion conversion;
  if (const std::string_view flag = take("-0", 1); !flag.empty()) conversion.flag = flag[0];
  conversion.width = take_number();
  if (!take(".", 1).empty()) conversion.precision = take_number();
  const std::string_view type = take(conversion.precision ? "f" : "srdixf", 1);
  if (type.empty()) refuse_format(rest);
  conversion.type = type[0];
  return conversion;
}

void convert(Text& out, const Conversion& conversion, const Value& value) {
  const int zeros = conversion.flag == '0' ? conversion.width : 1;
  Text field(out.budget());
  if (conversion.type == 's') {
    print(field, value);
  } else if (conversion.type == 'r') {
    print_repr(field, value);
  } else if (conversion.type == 'f') {
    field += format_text("{:0{}.{}f}", value.real(), zeros, conversion.precision.value_or(6));
    out.budget().scan(16 * field.view().size());
  } else if (conversion.type == 'x') {
    field += format_text("{:0{}x}", value.integer(), zeros);
  } else {
    const auto whole = value.is_integer() ? value.integer() : truncate_real(value.real());
    if (!whole) value.expected("a number that fits 64 bits");
    field += format_text("{:0{}}", *whole, zeros);
  }
  const auto padding =
      conversion.width - static_cast<std::int64_t>(count_chars(out.budget(), field.view()));
  if (conversion.flag != '-') out.repeat(" ", padding);
  out += field.view();
  if (conversion.flag == '-') out.repeat(" ", padding);
}

// Empty for an unknown directive.
std::string time_field(char directive, bool padded, const std::tm& time) {
  constexpr std::array<std::string_view, 12> months{
      "January", "February", "March",     "April",   "May",      "June",
      "July",    "August",   "September", "October", "November", "December"};
  constexpr std::array<std::string_view, 7> days{"Sunday",   "Monday", "Tuesday", "Wednesday",
                                                 "Thursday", "Friday", "Saturday"};
  const std::string_view month = months.at(static_cast<std::size_t>(time.tm_mon));
  const std::string_view day = days.at(static_cast<std::size_t>(time.tm_wday));
  const auto number = [&](int value, int width) {
    return format_text("{:0{}}", value, padded ? width : 1);
  };
  const auto part = [&](char inner) { return time_field(inner, true, time); };
  switch (directive) {
    case 'Y': return number(time.tm_year + 1900, 1);
    case 'y': return number((time.tm_year + 1900) % 100, 2);
    case 'm': return number(time.tm_mon + 1, 2);
    case 'B': return std::string(month);
    case 'b': return std::string(month.substr(0, 3));
    case 'd': return number(time.tm_mday, 2);
    case 'e': return format_text("{:{}}", time.tm_mday, padded ? 2 : 1);
    case 'j': return number(time.tm_yday + 1, 3);
    case 'A': return std::string(day);
    case 'a': return std::string(day.substr(0, 3));
    case 'w': return number(time.tm_wday, 1);
    case 'H': return number(time.tm_hour, 2);
    case 'I': return number((time.tm_hour + 11) % 12 + 1, 2);
    case 'p': return time.tm_hour < 12 ? "AM" : "PM";
    case 'M': return number(time.tm_min, 2);
    case 'S': return number(time.tm_sec, 2);
    case 'F': return format_text("{}-{}-{}", part('Y'), part('m'), part('d'));
    case 'T': return format_text("{}:{}:{}", part('H'), part('M'), part('S'));
    case '%': return "%";
    default: return {};
  }
}

}  // namespace

void print(Text& out, const Value& value) {
  if (value.is(Kind::string)) {
    out += value.text();
  } else if (value.defined()) {
    print_repr(out, value);
  }
}

void print_repr(Text& out, const Value& value) {
  out.budget().step();
  const bool dict = value.is(Kind::dict);
  const bool tuple = value.is(Kind::tuple);
  if (!dict && !tuple && !value.is(Kind::list)) return print_scalar(out, value);
  const List& items = dict ? value.dict().values() : value.list();
  out += dict ? "{" : tuple ? "(" : "[";
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (i > 0) out += ", ";
    if (dict) {
      print_repr(out, value.dict().keys()[i]);
      out += ": ";
    }
    print_repr(out, items[i]);
  }
  out += dict ? "}" : !tuple ? "]" : items.size() == 1 ? ",)" : ")";
}

Value stringify(Budget& budget, const Value& value) {
  if (value.is(Kind::string)) return value;
  Text out(budget);
  print(out, value);
  return out;
}

void print_json(Text& out, const Value& value, const JsonStyle& style, std::int64_t level) {
  out.budget().step();
  const bool dict = value.is(Kind::dict);
  if (!dict && !value.is_list()) return print_json_scalar(out, value, style.ensure_ascii);
  const List& items = dict ? value.dict().values() : value.list();
  std::vector<std::size_t> order;
  if (dict && style.sort_keys) order = sorted_order(out.budget(), value.dict().keys(), false);
  out += dict ? "{" : "[";
  for (std::size_t i = 0; i < items.size(); ++i) {
    const std::size_t index = order.empty() ? i : order[i];
    if (i > 0) out += style.item_separator;
    print_json_break(out, style, level + 1);
    if (dict) print_json_key(out, value.dict().keys()[index], style);
    print_json(out, items[index], style, level + 1);
  }
  if (!items.empty()) print_json_break(out, style, level);
  out += dict ? "}" : "]";
}

Text format_percent(Budget& budget, TextView pattern, const Value& arguments) {
  const std::span<const Value> positional =
      arguments.is(Kind::tuple) ? std::span(arguments.list().begin(), arguments.list().end())
                                : std::span(&arguments, 1);
  Text out(budget);
  std::size_t used = 0;
  for (TextView rest = pattern; copy_until(out, rest, "%");) {
    rest = rest.substr(1);
    if (rest.bytes.starts_with('%')) {
      out += rest.substr(0, 1);
      rest = rest.substr(1);
      continue;
    }
    const Value* value = nullptr;
    if (rest.bytes.starts_with('(')) {
      const std::size_t close = rest.bytes.find(')');
      if (close == npos) refuse_format(rest);
      value = arguments.dict().find(rest.bytes.substr(1, close - 1));
      rest = rest.substr(close + 1);
    } else if (used < positional.size()) {
      value = &positional[used++];
    }
    if (value == nullptr) refuse_format_arguments(pattern);
    convert(out, read_conversion(rest), *value);
  }
  if (used < positional.size() && !arguments.is(Kind::dict)) refuse_format_arguments(pattern);
  return out;
}

Text format_braces(Budget& budget, TextView pattern, std::span<const Value> positional,
                   const Dict& named) {
  Text out(budget);
  std::size_t used = 0;
  for (TextView rest = pattern; copy_until(out, rest, "{}");) {
    if (rest.bytes.starts_with("{{") || rest.bytes.starts_with("}}")) {
      out += rest.substr(0, 1);
      rest = rest.substr(2);
      continue;
    }
    const std::size_t close = rest.bytes.find_first_of("}:!.[");
    if (close == npos || close == 0 || rest.bytes[close] != '}') refuse_format(rest);
    const std::string_view field = rest.bytes.substr(1, close - 1);
    const Value* value = named.find(field);
    const std::size_t index =
        field.empty() ? used++ : parse_number<std::size_t>(field).value_or(npos);
    if (index < positional.size()) value = &positional[index];
    if (value == nullptr) refuse_format_arguments(pattern);
    print(out, *value);
    rest = rest.substr(close + 1);
  }
  return out;
}

Text format_time(Budget& budget, TextView pattern, const std::tm& time) {
  Text out(budget);
  for (TextView rest = pattern; copy_until(out, rest, "%");) {
    const std::size_t at = rest.bytes.starts_with("%-") ? 2 : 1;
    const std::string field = at < rest.size() ? time_field(rest.bytes[at], at == 1, time) : "";
    if (field.empty()) refuse_format(rest);
    out.append(field, rest.mark(at));
    rest = rest.substr(at + 1);
  }
  return out;
}

std::optional<std::int64_t> truncate_real(double value) noexcept {
  if (value >= -0x1p63 && value < 0x1p63) return static_cast<std::int64_t>(value);
  return std::nullopt;
}

}  // namespace drywood::jinja
