// Converts values to text as Python does, and text to numbers. None of it depends on the locale.
#pragma once

#include <charconv>
#include <ctime>
#include <optional>
#include <span>
#include <string_view>

#include "jinja/value.hpp"

namespace drywood::jinja {

/// Python's `str`; an undefined value prints nothing.
void print(Text& out, const Value& value);
void print_repr(Text& out, const Value& value);

/// The printed value, as a string.
Value stringify(Budget& budget, const Value& value);

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<TextView> indent;
  TextView item_separator = ", ";
  TextView key_separator = ": ";
};

void print_json(Text& out, const Value& value, const JsonStyle& style, std::int64_t level = 0);

/// `pattern % arguments`.
Text format_percent(Budget& budget, TextView pattern, const Value& arguments);

/// `pattern.format(...)`, with fields such as {}, {0} and {name}.
Text format_braces(Budget& budget, TextView pattern, std::span<const Value> positional,
                   const Dict& named);

/// `strftime`, in English.
Text format_time(Budget& budget, TextView pattern, const std::tm& time);

/// The number, if all of `text` spells one that fits a `T`.
template <class T, class... Base>
std::optional<T> parse_number(std::string_view text, Base... base) noexcept {
  T value{};
  const char* const end = text.data() + text.size();
  const std::from_chars_result result = std::from_chars(text.data(), end, value, base...);
  if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  return value;
}

/// Rounded toward zero, if that fits.
std::optional<std::int64_t> truncate_real(double value) noexcept;

}  // namespace drywood::jinja
