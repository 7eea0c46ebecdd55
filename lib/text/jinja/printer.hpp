// Values as text, the way Python writes them.
#pragma once

#include <optional>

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

}  // namespace drywood::jinja
