// The global functions.
#include "jinja/builtins.hpp"
#include "jinja/formatting.hpp"
#include "jinja/lookup.hpp"
#include "jinja/printer.hpp"
#include "os/process.hpp"

namespace drywood::jinja {
namespace {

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
    if (__builtin_add_overflow(next, step, &next)) break;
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

}  // namespace

std::span<const Builtin> functions() noexcept { return function_table; }

}  // namespace drywood::jinja
