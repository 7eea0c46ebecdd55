// Filters, tests, methods and global functions: tables of rows with one calling convention.
#pragma once

#include <cstddef>
#include <ctime>
#include <deque>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "jinja/value.hpp"

namespace drywood::jinja {

/// The state of one rendering that builtins can reach.
struct Context {
  Budget& budget;
  std::time_t now;
  std::deque<Dict> namespaces{};
  std::size_t depth = 0;

  DepthGuard descend() { return {depth, max_evaluation_depth, "statements and expressions"}; }
};

struct Arguments {
  std::vector<Value> positional;
  std::vector<std::pair<std::string_view, Value>> named;
};

struct Call {
  Context& context;
  Budget& budget;
  const Value& self;  ///< What is filtered or tested, or whose method this is.
  Arguments arguments;

  /// The argument for a parameter; undefined if none was passed.
  const Value& operator[](std::size_t index) const noexcept;
  std::int64_t integer_or(std::size_t index, std::int64_t fallback) const;
  std::optional<TextView> optional_text(std::size_t index) const;
  Dict named_arguments() const;
};

struct Builtin {
  std::string_view name;
  /// The parameters' names, separated by spaces. "*" accepts any arguments and leaves them unbound.
  std::string_view parameters;
  Value (*run)(const Call&);
};

Value invoke(Context& context, const Builtin& builtin, const Value& self, Arguments arguments);

/// These throw if there is none of that name.
const Builtin& find_filter(std::string_view name);
const Builtin& find_test(std::string_view name);

/// These give null if there is none.
const Builtin* find_method(const Value& self, std::string_view name);
const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) noexcept;

std::span<const Builtin> functions() noexcept;

// Helpers that filters, tests and methods share.
List split_lines(Budget& budget, TextView text, bool keep_ends);
/// `str.islower` and `str.isupper`.
bool has_only_case(Budget& budget, TextView text, Case wanted);

}  // namespace drywood::jinja
