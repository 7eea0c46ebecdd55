#include "jinja/printer.hpp"

#include <cmath>

#include "jinja/lookup.hpp"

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

}  // namespace drywood::jinja
