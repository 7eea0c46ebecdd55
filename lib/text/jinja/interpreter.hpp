// Walks the tree of a template, for one rendering.
#pragma once

#include <cstddef>
#include <deque>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "jinja/builtins.hpp"
#include "jinja/syntax.hpp"

namespace drywood::jinja {

class Interpreter {
 public:
  /// If `run` throws, `line` tells where.
  Interpreter(Budget& budget, const Dict& variables, std::time_t now, int& line)
      : budget_(budget), variables_(variables), line_(line), context_{budget, now} {}

  Text run(const Node& root);

 private:
  struct Scope;
  /// Shared, because a macro keeps the scope in which it was defined.
  using ScopePtr = std::shared_ptr<Scope>;

  struct Scope {
    Scope(Budget& budget, ScopePtr outer);
    void set(std::string_view name, Value value);

    Lease lease;
    ScopePtr parent;
    std::map<std::string_view, Value> names;
  };

  struct Macro {
    const Node* node;
    ScopePtr scope;
  };

  /// A `for` in progress. Its condition sees an item only when that is needed, as in Jinja, so the
  /// body can change what the condition says of later items.
  struct Loop {
    const Node& node;
    const ScopePtr& scope;
    std::size_t number;
    std::size_t depth;
    Value source;
    List accepted;
    std::size_t consumed = 0;  ///< Of `source`.
    std::size_t index = 0;     ///< In `accepted`.
    Value last_changed{};
  };

  enum class Flow { onward, next_item, leave_loop };

  // statements.cpp
  Flow execute(const Node& node, const ScopePtr& scope, Text& out);
  Flow execute_with(const Node& node, const ScopePtr& scope, Text& out);
  void assign(const Node& target, const Value& value, const ScopePtr& scope);
  Value capture(const Node& block, const ScopePtr& scope);
  Value define_macro(const Node& node, const ScopePtr& scope);
  Value call_macro(const Macro& macro, const Arguments& arguments);
  ScopePtr inner_scope(const ScopePtr& outer);

  // loops.cpp
  Flow run_loop(const Node& node, const Value& items, std::size_t depth, const ScopePtr& scope,
                Text& out);
  bool reach(Loop& loop, std::size_t index);
  Loop& find_loop(const Value& handle);
  Value loop_attribute(const Value& handle, std::string_view name);
  Value call_loop_method(const Value& handle, std::string_view name, const Arguments& arguments);
  Value call_loop(const Value& handle, const Arguments& arguments);

  // expressions.cpp
  Value evaluate(const Node& node, const ScopePtr& scope);
  Value evaluate_name(const Node& node, const ScopePtr& scope);
  Value evaluate_list(const Node& node, const ScopePtr& scope);
  Value evaluate_dict(const Node& node, const ScopePtr& scope);
  Value evaluate_lookup(const Node& node, const ScopePtr& scope);
  Value evaluate_slice(const Node& node, const ScopePtr& scope);
  Value evaluate_unary(const Node& node, const ScopePtr& scope);
  Value evaluate_binary(const Node& node, const ScopePtr& scope);
  Value evaluate_comparison(const Node& node, const ScopePtr& scope);
  Value evaluate_builtin(const Node& node, const ScopePtr& scope);
  Value evaluate_call(const Node& node, const ScopePtr& scope);
  Arguments evaluate_arguments(const Node& node, const ScopePtr& scope);

  Budget& budget_;
  const Dict& variables_;
  int& line_;
  Context context_;
  std::deque<Macro> macros_;  // A running macro stays in place while others are defined.
  std::vector<Loop*> loops_;  // Innermost last. They live on the stack.
  std::size_t loops_started_ = 0;
  std::size_t call_depth_ = 0;
};

}  // namespace drywood::jinja
