// Python's operators, named by their symbols.
#pragma once

#include <string_view>

#include "jinja/value.hpp"

namespace drywood::jinja {

/// One of + - * / // % ** ~. Integers have 64 bits, and overflow is an error.
Value apply_operator(Budget& budget, std::string_view symbol, const Value& a, const Value& b);

/// One of == != < <= > >=, "in" and "not in".
bool apply_comparison(Budget& budget, std::string_view symbol, const Value& a, const Value& b);

Value negate(const Value& value);

}  // namespace drywood::jinja
