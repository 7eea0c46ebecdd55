#include "jinja/builtins.hpp"

#include <algorithm>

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
  const Level level = context.descend();  // `map` can call `map`.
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

const Builtin& find_filter(std::string_view name) {
  for (const std::span<const Builtin> table : {scalar_filters(), sequence_filters()}) {
    if (const Builtin* found = find_builtin(table, name)) return *found;
  }
  fail(ErrorCode::unsupported, "the filter {} is not supported", quote(name));
}

const Builtin& find_test(std::string_view name) {
  if (const Builtin* found = find_builtin(predicates(), name)) return *found;
  fail(ErrorCode::unsupported, "the test {} is not supported", quote(name));
}

}  // namespace drywood::jinja
