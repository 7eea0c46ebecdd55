// The values of the template language. Strings, lists and dicts are shared and never change once
// they are in a `Value`. Namespaces, macros and loops can change, so the interpreter owns them and
// a `Value` only refers to them: no cycle of ownership can form.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "jinja/text.hpp"

namespace drywood::jinja {

enum class Kind {
  undefined,
  none,
  boolean,
  integer,
  real,
  string,
  list,
  tuple,
  generator,  ///< What `map` or `select` give: a list that is true even when empty.
  dict,
  name_space,
  loop,
  macro,
  function,
  method,  ///< A list of the receiver and the method's name.
};

class List;
class Dict;

class Value {
 public:
  Value() = default;
  Value(Text&& text);
  Value(List&& items, Kind kind = Kind::list);
  Value(Dict&& members);
  Value(Budget& budget, TextView text) : Value(Text(budget, text)) {}

  static Value none() noexcept { return {Kind::none, 0}; }
  static Value of(bool value) noexcept { return {Kind::boolean, value ? 1 : 0}; }
  static Value of(std::int64_t value) noexcept { return {Kind::integer, value}; }
  static Value of(std::size_t value) noexcept { return of(static_cast<std::int64_t>(value)); }
  static Value of(double value) noexcept;
  /// A reference to a loop, macro or function, by the number that the interpreter gave it.
  static Value handle(Kind kind, std::size_t number) noexcept {
    return {kind, static_cast<std::int64_t>(number)};
  }
  static Value name_space(Dict& members) noexcept;
  /// A string that `safe` or `escape` gave. Adding another string to it escapes that one.
  static Value markup(Text&& text);

  Kind kind() const noexcept { return kind_; }
  bool is(Kind kind) const noexcept { return kind_ == kind; }
  bool defined() const noexcept { return kind_ != Kind::undefined; }
  bool given() const noexcept { return defined() && kind_ != Kind::none; }
  bool is_integer() const noexcept { return is(Kind::boolean) || is(Kind::integer); }
  bool is_number() const noexcept { return is_integer() || is(Kind::real); }
  bool is_list() const noexcept { return is(Kind::list) || is(Kind::tuple) || is(Kind::generator); }
  bool is_markup() const noexcept { return is(Kind::string) && scalar_ != 0; }
  bool truthy() const;
  std::string_view kind_name() const noexcept;
  /// How many lists and dicts deep this goes.
  std::size_t depth() const;

  // These throw if the value is of another kind.
  std::int64_t integer() const;
  double real() const;  ///< Of any number.
  TextView text() const;
  const List& list() const;
  const Dict& dict() const;
  Dict& members() const;  ///< Of a namespace.
  [[noreturn]] void expected(std::string_view what) const;

  std::size_t number() const noexcept { return static_cast<std::size_t>(scalar_); }

 private:
  Value(Kind kind, std::int64_t scalar) noexcept : kind_(kind), scalar_(scalar) {}

  Kind kind_ = Kind::undefined;
  std::int64_t scalar_ = 0;
  std::shared_ptr<void> object_;
};

class List {
 public:
  explicit List(Budget& budget);
  void push(Value value);

  std::size_t size() const noexcept { return items_.size(); }
  bool empty() const noexcept { return items_.empty(); }
  const Value& operator[](std::size_t index) const noexcept { return items_[index]; }
  auto begin() const noexcept { return items_.begin(); }
  auto end() const noexcept { return items_.end(); }

 private:
  friend class Value;
  friend class Dict;
  void admit(const Value& value);

  MemoryLease lease_;
  std::vector<Value> items_;
  std::size_t depth_ = 1;
};

/// Keeps its keys in the order of their first insertion.
class Dict {
 public:
  explicit Dict(Budget& budget) : keys_(budget), values_(budget) {}

  void set(const Value& key, Value value);
  void set(std::string_view key, Value value);
  /// Null if the key is missing.
  const Value* find(const Value& key) const;
  const Value* find(std::string_view key) const;

  std::size_t size() const noexcept { return keys_.size(); }
  const List& keys() const noexcept { return keys_; }
  const List& values() const noexcept { return values_; }

 private:
  Budget& budget() const noexcept { return keys_.lease_.budget(); }

  List keys_;
  List values_;
  std::map<std::string_view, std::size_t> string_keys_;  // Views of `keys_`.
};

Value make_pair(Budget& budget, Value first, Value second, Kind kind = Kind::tuple);

bool equal(Budget& budget, const Value& a, const Value& b);

/// Throws unless both are numbers, strings, lists or tuples.
std::partial_ordering compare(Budget& budget, const Value& a, const Value& b);

}  // namespace drywood::jinja
