// Python's operators, including indexing, slicing and iteration. A missing item is undefined.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "jinja/value.hpp"

namespace drywood::jinja {

/// One of + - * / // % ** ~. Integers have 64 bits, and overflow is an error.
Value apply_operator(Budget& budget, std::string_view symbol, const Value& a, const Value& b);

/// One of == != < <= > >=, "in" and "not in".
bool apply_comparison(Budget& budget, std::string_view symbol, const Value& a, const Value& b);

Value negate(const Value& value);

/// `value.name`: a method comes before a key.
Value attribute(Budget& budget, const Value& value, std::string_view name);

/// `value[key]`: a key comes before a method.
Value subscript(Budget& budget, const Value& value, const Value& key);

/// `value[start:stop:step]`, where a bound that is left out is none.
Value slice(Budget& budget, const Value& value, const Value& start, const Value& stop,
            const Value& step);

std::size_t length(Budget& budget, const Value& value);
bool contains(Budget& budget, const Value& container, const Value& part);

/// What a loop over the value visits. The result has a `list()`.
Value elements(Budget& budget, const Value& value);

/// The (key, value) tuples.
List dict_items(Budget& budget, const Dict& dict);

/// The indices of `keys` in stable sorted order.
std::vector<std::size_t> sorted_order(Budget& budget, const List& keys, bool descending);

}  // namespace drywood::jinja
