// What Jinja calls tests: `value is name`.
#include "jinja/builtins.hpp"
#include "jinja/operators.hpp"
#include "jinja/printer.hpp"

namespace drywood::jinja {
namespace {

template <Kind... kinds>
Value is_kind(const Call& call) {
  return Value::of((call.self.is(kinds) || ...));
}

template <char... symbol>
Value satisfies(const Call& call) {
  constexpr char text[] = {symbol..., '\0'};
  return Value::of(apply_comparison(call.budget, text, call.self, call[0]));
}

template <bool wanted>
Value is_boolean(const Call& call) {
  return Value::of(call.self.is(Kind::boolean) && call.self.truthy() == wanted);
}

template <Case wanted>
Value is_in_case(const Call& call) {
  return Value::of(has_only_case(call.budget, stringify(call.budget, call.self).text(), wanted));
}

Value leaves_remainder(const Call& call, const Value& divisor, double remainder) {
  return Value::of(apply_operator(call.budget, "%", call.self, divisor).real() == remainder);
}

Value is_even(const Call& call) { return leaves_remainder(call, Value::of(2.0), 0); }
Value is_odd(const Call& call) { return leaves_remainder(call, Value::of(2.0), 1); }
Value is_divisible(const Call& call) { return leaves_remainder(call, call[0], 0); }
Value is_defined(const Call& call) { return Value::of(call.self.defined()); }
Value is_escaped(const Call& call) { return Value::of(call.self.is_markup()); }

Value is_same(const Call& call) {
  const Value& other = call[0];
  if (call.self.kind() != other.kind()) return Value::of(false);
  if (other.is_list()) return Value::of(&call.self.list() == &other.list());
  if (other.is(Kind::dict)) return Value::of(&call.self.dict() == &other.dict());
  return Value::of(equal(call.budget, call.self, other));
}

// Jinja's undefined value can be called, indexed and iterated as far as these tests can tell.
constexpr Builtin predicate_table[] = {
    {"defined", "", is_defined},
    {"undefined", "", is_kind<Kind::undefined>},
    {"none", "", is_kind<Kind::none>},
    {"boolean", "", is_kind<Kind::boolean>},
    {"true", "", is_boolean<true>},
    {"false", "", is_boolean<false>},
    {"integer", "", is_kind<Kind::integer>},
    {"float", "", is_kind<Kind::real>},
    {"number", "", is_kind<Kind::boolean, Kind::integer, Kind::real>},
    {"string", "", is_kind<Kind::string>},
    {"mapping", "", is_kind<Kind::dict>},
    {"sequence", "", is_kind<Kind::undefined, Kind::string, Kind::list, Kind::tuple, Kind::dict>},
    {"iterable", "",
     is_kind<Kind::undefined, Kind::string, Kind::list, Kind::tuple, Kind::dict, Kind::generator>},
    {"callable", "",
     is_kind<Kind::undefined, Kind::loop, Kind::macro, Kind::function, Kind::method>},
    {"escaped", "", is_escaped},
    {"lower", "", is_in_case<Case::lower>},
    {"upper", "", is_in_case<Case::upper>},
    {"even", "", is_even},
    {"odd", "", is_odd},
    {"divisibleby", "num", is_divisible},
    {"sameas", "other", is_same},
    {"in", "seq", satisfies<'i', 'n'>},
    {"==", "other", satisfies<'=', '='>},
    {"eq", "other", satisfies<'=', '='>},
    {"equalto", "other", satisfies<'=', '='>},
    {"!=", "other", satisfies<'!', '='>},
    {"ne", "other", satisfies<'!', '='>},
    {"<", "other", satisfies<'<'>},
    {"lt", "other", satisfies<'<'>},
    {"lessthan", "other", satisfies<'<'>},
    {"<=", "other", satisfies<'<', '='>},
    {"le", "other", satisfies<'<', '='>},
    {">", "other", satisfies<'>'>},
    {"gt", "other", satisfies<'>'>},
    {"greaterthan", "other", satisfies<'>'>},
    {">=", "other", satisfies<'>', '='>},
    {"ge", "other", satisfies<'>', '='>},
};

}  // namespace

std::span<const Builtin> predicates() noexcept { return predicate_table; }

}  // namespace drywood::jinja
