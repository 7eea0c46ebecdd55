#include "jinja/value.hpp"

#include <algorithm>
#include <array>
#include <bit>

namespace drywood::jinja {
namespace {

// Estimates that include shared counts and heap headers.
constexpr std::size_t list_overhead = 96;
constexpr std::size_t key_overhead = 64;

bool equal_dicts(Budget& budget, const Dict& a, const Dict& b) {
  if (a.size() != b.size()) return false;
  for (std::size_t i = 0; i < a.size(); ++i) {
    const Value* other = b.find(a.keys()[i]);
    if (other == nullptr || !equal(budget, a.values()[i], *other)) return false;
  }
  return true;
}

std::size_t common_prefix(Budget& budget, const List& a, const List& b) {
  std::size_t i = 0;
  while (i < a.size() && i < b.size() && equal(budget, a[i], b[i])) ++i;
  return i;
}

}  // namespace

Value::Value(Text&& text) : kind_(Kind::string), object_(std::make_shared<Text>(std::move(text))) {}
Value::Value(List&& items, Kind kind)
    : kind_(kind), object_(std::make_shared<List>(std::move(items))) {}
Value::Value(Dict&& members)
    : kind_(Kind::dict), object_(std::make_shared<Dict>(std::move(members))) {}

Value Value::of(double value) noexcept { return {Kind::real, std::bit_cast<std::int64_t>(value)}; }

Value Value::name_space(Dict& members) noexcept {
  // The address doubles as the identity that `equal` compares.
  Value value(Kind::name_space, reinterpret_cast<std::intptr_t>(&members));
  value.object_ = std::shared_ptr<void>(std::shared_ptr<void>(), &members);
  return value;
}

Value Value::markup(Text&& text) {
  Value value(std::move(text));
  value.scalar_ = 1;
  return value;
}

bool Value::truthy() const {
  if (is_number()) return real() != 0;
  if (is(Kind::string)) return !text().empty();
  if (is(Kind::list) || is(Kind::tuple)) return !list().empty();
  if (is(Kind::dict)) return dict().size() != 0;
  return given();
}

std::string_view Value::kind_name() const noexcept {
  constexpr std::array<std::string_view, 15> names{
      "an undefined value", "none",   "a boolean", "an integer",  "a float",
      "a string",           "a list", "a tuple",   "a generator", "a dict",
      "a namespace",        "a loop", "a macro",   "a function",  "a method"};
  return names[static_cast<std::size_t>(kind_)];
}

std::size_t Value::depth() const {
  if (is(Kind::dict)) return std::max(dict().keys().depth_, dict().values().depth_);
  return is_list() || is(Kind::method) ? list().depth_ : 0;
}

void Value::expected(std::string_view what) const {
  fail(ErrorCode::invalid_argument, "expected {}, found {}", what, kind_name());
}

std::int64_t Value::integer() const {
  if (!is_integer()) expected("an integer");
  return scalar_;
}

double Value::real() const {
  if (!is_number()) expected("a number");
  return is_integer() ? static_cast<double>(scalar_) : std::bit_cast<double>(scalar_);
}

TextView Value::text() const {
  if (!is(Kind::string)) expected("a string");
  return static_cast<const Text*>(object_.get())->view();
}

const List& Value::list() const {
  if (!is_list() && !is(Kind::method)) expected("a list");
  return *static_cast<const List*>(object_.get());
}

const Dict& Value::dict() const {
  if (!is(Kind::dict)) expected("a dict");
  return *static_cast<const Dict*>(object_.get());
}

Dict& Value::members() const {
  if (!is(Kind::name_space)) expected("a namespace");
  return *static_cast<Dict*>(object_.get());
}

List::List(Budget& budget) : lease_(budget) { lease_.grow(list_overhead); }

void List::admit(const Value& value) {
  // Printing, comparing and destroying all recurse over values.
  if (value.depth() >= max_nesting) {
    fail(ErrorCode::limit_exceeded, "lists and dicts nest more than {} deep", max_nesting);
  }
  depth_ = std::max(depth_, value.depth() + 1);
}

void List::push(Value value) {
  admit(value);
  lease_.budget().copy(sizeof(Value));
  lease_.grow(sizeof(Value));
  items_.push_back(std::move(value));
}

void Dict::set(const Value& key, Value value) {
  if (const Value* old = find(key)) {
    values_.admit(value);
    values_.items_[static_cast<std::size_t>(old - &values_[0])] = std::move(value);
    return;
  }
  if (key.is(Kind::list) || key.is(Kind::dict)) key.expected("a string or a number as a key");
  keys_.lease_.grow(key_overhead);
  values_.push(std::move(value));
  keys_.push(key);
  if (key.is(Kind::string)) string_keys_.emplace(key.text().bytes, size() - 1);
}

void Dict::set(std::string_view key, Value value) { set(Value(budget(), key), std::move(value)); }

const Value* Dict::find(const Value& key) const {
  if (key.is(Kind::string)) return find(key.text().bytes);
  for (std::size_t i = 0; i < size(); ++i) {
    if (equal(budget(), keys_[i], key)) return &values_[i];
  }
  return nullptr;
}

const Value* Dict::find(std::string_view key) const {
  budget().scan(key.size());
  const auto found = string_keys_.find(key);
  return found == string_keys_.end() ? nullptr : &values_[found->second];
}

Value make_pair(Budget& budget, Value first, Value second, Kind kind) {
  List pair(budget);
  pair.push(std::move(first));
  pair.push(std::move(second));
  return {std::move(pair), kind};
}

bool equal(Budget& budget, const Value& a, const Value& b) {
  budget.step();
  if (a.is_number() && b.is_number()) return std::is_eq(compare(budget, a, b));
  if (a.kind() != b.kind()) return false;
  if (a.is(Kind::string)) {
    return a.text().size() == b.text().size() && std::is_eq(compare(budget, a, b));
  }
  if (a.is(Kind::dict)) return equal_dicts(budget, a.dict(), b.dict());
  if (a.is_list() || a.is(Kind::method)) {
    return a.list().size() == b.list().size() &&
           common_prefix(budget, a.list(), b.list()) == a.list().size();
  }
  return a.number() == b.number();
}

std::partial_ordering compare(Budget& budget, const Value& a, const Value& b) {
  if (a.is_integer() && b.is_integer()) return a.integer() <=> b.integer();
  if (a.is_number() && b.is_number()) return a.real() <=> b.real();
  if (a.is(Kind::string) && b.is(Kind::string)) {
    budget.copy(std::min(a.text().size(), b.text().size()));
    return a.text().bytes <=> b.text().bytes;  // UTF-8 sorts as its code points do.
  }
  if (a.kind() != b.kind() || !a.is_list()) {
    fail(ErrorCode::invalid_argument, "cannot order {} and {}", a.kind_name(), b.kind_name());
  }
  const List& left = a.list();
  const List& right = b.list();
  const std::size_t i = common_prefix(budget, left, right);
  if (i == left.size() || i == right.size()) return left.size() <=> right.size();
  return compare(budget, left[i], right[i]);
}

}  // namespace drywood::jinja
