// How builtins are called, the global functions, and what Jinja calls tests (`value is name`).
#include "jinja/builtins.hpp"

#include <algorithm>

#include "base/compiler.hpp"
#include "jinja/formatting.hpp"
#include "jinja/operators.hpp"
#include "os/process.hpp"

namespace drywood::jinja {
namespace {

// Moves named arguments to the positions of their parameters.
void bind_arguments(const Builtin& builtin, Arguments& arguments) {
  std::vector<std::string_view> names;
  for (std::string_view rest = builtin.parameters; !rest.empty();) {
    names.push_back(rest.substr(0, rest.find(' ')));
    rest.remove_prefix(std::min(names.back().size() + 1, rest.size()));
  }
  const std::size_t passed = arguments.positional.size();
  if (passed > names.size()) {
    fail(ErrorCode::invalid_argument, "{} takes at most {} arguments, found {}", builtin.name,
         names.size(), passed);
  }
  arguments.positional.resize(names.size());
  for (auto& [name, value] : arguments.named) {
    const auto index =
        static_cast<std::size_t>(std::find(names.begin(), names.end(), name) - names.begin());
    if (index < passed || index == names.size()) {
      fail(ErrorCode::invalid_argument, "{} has no free parameter {}", builtin.name, quote(name));
    }
    arguments.positional[index] = std::move(value);
  }
  arguments.named.clear();
}

Value make_range(const Call& call) {
  const bool has_start = call[1].defined();
  std::int64_t next = has_start ? call[0].integer() : 0;
  const std::int64_t stop = call[has_start ? 1 : 0].integer();
  const std::int64_t step = call.integer_or(2, 1);
  if (step == 0) fail(ErrorCode::invalid_argument, "the step of a range cannot be 0");
  List items(call.budget);
  while (step > 0 ? next < stop : next > stop) {
    if (items.size() == max_range) {
      fail(ErrorCode::limit_exceeded, "a range has more than {} items", max_range);
    }
    items.push(Value::of(next));
    if (add_overflows(next, step, next)) break;
  }
  return items;
}

Dict collect_members(const Call& call) {
  if (call.arguments.positional.size() > 1) call[1].expected("a named argument");
  const Value pairs = call[0].is(Kind::dict) ? dict_items(call.budget, call[0].dict())
                                             : elements(call.budget, call[0]);
  Dict members(call.budget);
  for (const Value& pair : pairs.list()) {
    call.budget.step();
    if (pair.list().size() != 2) pair.expected("a pair of key and value");
    members.set(pair.list()[0], pair.list()[1]);
  }
  for (const auto& [name, value] : call.arguments.named) members.set(name, value);
  return members;
}

Value make_dict(const Call& call) { return collect_members(call); }

Value make_namespace(const Call& call) {
  return Value::name_space(call.context.namespaces.emplace_back(collect_members(call)));
}

Value raise_exception(const Call& call) {
  // The author wrote this for the user, so it gets more room than `quote` would give it.
  constexpr std::size_t longest_message = 400;
  const Value message = stringify(call.budget, call[0]);
  const TextView text = message.text().substr(0, longest_message);
  std::string line;
  for_each_char(call.budget, text, [&](char32_t code, std::size_t, std::size_t) {
    append_utf8(line, is_printable(code) ? code : U' ');
  });
  fail(ErrorCode::invalid_argument, "the template refuses this conversation: {}", line);
}

Value strftime_now(const Call& call) {
  const std::optional<std::tm> local = os::local_time(call.context.now);
  if (!local) fail(ErrorCode::invalid_argument, "the time {} has no date", call.context.now);
  return format_time(call.budget, call[0].text(), *local);
}

constexpr Builtin function_table[] = {
    {"dict", "*", make_dict},
    {"namespace", "*", make_namespace},
    {"raise_exception", "message", raise_exception},
    {"range", "start stop step", make_range},
    {"strftime_now", "format", strftime_now},
};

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

const Value& Call::operator[](std::size_t index) const noexcept {
  static const Value missing;
  return index < arguments.positional.size() ? arguments.positional[index] : missing;
}

std::int64_t Call::integer_or(std::size_t index, std::int64_t fallback) const {
  return (*this)[index].given() ? (*this)[index].integer() : fallback;
}

std::optional<TextView> Call::optional_text(std::size_t index) const {
  if (!(*this)[index].given()) return std::nullopt;
  return (*this)[index].text();
}

Dict Call::named_arguments() const {
  Dict named(budget);
  for (const auto& [name, value] : arguments.named) named.set(name, value);
  return named;
}

Value invoke(Context& context, const Builtin& builtin, const Value& self, Arguments arguments) {
  const DepthGuard nesting = context.descend();  // `map` can call `map`.
  context.budget.step();
  context.budget.scan(8 * (arguments.positional.size() + arguments.named.size()));
  if (builtin.parameters != "*") bind_arguments(builtin, arguments);
  return builtin.run({context, context.budget, self, std::move(arguments)});
}

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) noexcept {
  for (const Builtin& builtin : table) {
    if (builtin.name == name) return &builtin;
  }
  return nullptr;
}

const Builtin& find_test(std::string_view name) {
  if (const Builtin* found = find_builtin(predicate_table, name)) return *found;
  fail(ErrorCode::unsupported, "the test {} is not supported", quote(name));
}

std::span<const Builtin> functions() noexcept { return function_table; }

}  // namespace drywood::jinja
