#include "jinja/interpreter.hpp"

#include <algorithm>
#include <cstddef>
#include <deque>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "jinja/builtins.hpp"
#include "jinja/formatting.hpp"
#include "jinja/operators.hpp"
#include "jinja/syntax.hpp"

namespace drywood::jinja {
namespace {

// An estimate for a scope, or for one name in it.
constexpr std::size_t scope_overhead = 128;

[[noreturn]] void refuse_undefined(const Node& node) {
  const bool named = node.op == Op::name || node.op == Op::attribute;
  fail(ErrorCode::invalid_argument, "{} is undefined", named ? quote(node.text) : "an item");
}

[[noreturn]] void refuse_call(const Node& callee, const Value& receiver, const Value& found) {
  if (found.defined()) found.expected("something to call");
  if (receiver.defined()) {
    fail(ErrorCode::unsupported, "the method {} of {} is not supported", quote(callee.text),
         receiver.kind_name());
  }
  fail(ErrorCode::unsupported, "the function {} is not defined", quote(callee.text));
}

class Interpreter {
 public:
  Interpreter(Budget& budget, const Dict& variables, std::time_t now, int& line)
      : budget_(budget), variables_(variables), line_(line), context_{budget, now} {}

  Text run(const Node& root) {
    Text out(budget_);
    execute(root, inner_scope(nullptr), out);
    return out;
  }

 private:
  struct Scope;
  /// Shared, because a macro keeps the scope in which it was defined.
  using ScopePtr = std::shared_ptr<Scope>;

  struct Scope {
    Scope(Budget& budget, ScopePtr outer) : lease(budget), parent(std::move(outer)) {
      lease.grow(scope_overhead);
    }
    void set(std::string_view name, Value value) {
      lease.budget().step();
      if (names.insert_or_assign(name, std::move(value)).second) lease.grow(scope_overhead);
    }

    MemoryLease lease;
    ScopePtr parent;
    std::map<std::string_view, Value> names;
  };

  struct Macro {
    const Node* node;
    ScopePtr scope;
  };

  /// A `for` loop in progress. As in Jinja, its `if` condition is evaluated lazily, so the body can
  /// change which later items pass.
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

  ScopePtr inner_scope(const ScopePtr& outer) {
    budget_.step();
    return std::make_shared<Scope>(budget_, outer);
  }

  Flow execute(const Node& node, const ScopePtr& scope, Text& out) {
    line_ = node.line;
    const DepthGuard nesting = context_.descend();
    budget_.step();
    switch (node.op) {
      case Op::block:
        for (const Node* statement : node.children) {
          if (const Flow flow = execute(*statement, scope, out); flow != Flow::onward) return flow;
        }
        break;
      case Op::text: out += node.text; break;
      case Op::output: print(out, evaluate(node[0], scope)); break;
      case Op::branch:
        for (std::size_t i = 0; i < node.size(); i += 2) {
          if (i + 1 == node.size()) return execute(node[i], scope, out);
          if (evaluate(node[i], scope).truthy()) return execute(node[i + 1], scope, out);
        }
        break;
      case Op::loop: return run_loop(node, evaluate(node[1], scope), 0, scope, out);
      case Op::assign: assign(node[0], evaluate(node[1], scope), scope); break;
      case Op::with: return execute_with(node, scope, out);
      case Op::stop_loop: return node.text == "break" ? Flow::leave_loop : Flow::next_item;
      default: fail(ErrorCode::internal, "an expression stands where a statement should");
    }
    return Flow::onward;
  }

  Flow execute_with(const Node& node, const ScopePtr& scope, Text& out) {
    const ScopePtr inner = inner_scope(scope);
    for (std::size_t i = 1; i < node.size(); ++i)
      assign(node[i][0], evaluate(node[i][1], scope), inner);
    return execute(node[0], inner, out);
  }

  void assign(const Node& target, const Value& value, const ScopePtr& scope) {
    if (target.op == Op::name) return scope->set(target.text, value);
    if (target.op == Op::attribute)
      return evaluate(target[0], scope).members().set(target.text, value);
    const DepthGuard nesting = context_.descend();
    const Value items = elements(budget_, value);
    if (items.list().size() != target.size()) {
      fail(ErrorCode::invalid_argument, "expected {} values to unpack, found {}", target.size(),
           items.list().size());
    }
    for (std::size_t i = 0; i < target.size(); ++i) assign(target[i], items.list()[i], scope);
  }

  Value capture(const Node& block, const ScopePtr& scope) {
    Text out(budget_);
    execute(block, inner_scope(scope), out);
    return out;
  }

  Value define_macro(const Node& node, const ScopePtr& scope) {
    scope->lease.grow(sizeof(Macro));
    macros_.push_back({&node, scope});
    return Value::handle(Kind::macro, macros_.size() - 1);
  }

  Value call_macro(const Macro& macro, const Arguments& arguments) {
    const DepthGuard nesting(call_depth_, max_call_depth, "calls");
    const Node& node = *macro.node;
    const std::size_t parameters = node.size() - 1;
    if (arguments.positional.size() > parameters) {
      fail(ErrorCode::invalid_argument, "the macro {} takes at most {} arguments, found {}",
           quote(node.text), parameters, arguments.positional.size());
    }
    const ScopePtr scope = inner_scope(macro.scope);
    for (std::size_t i = 0; i < arguments.positional.size(); ++i) {
      scope->set(node[i + 1].text, arguments.positional[i]);
    }
    for (const auto& [name, value] : arguments.named) {
      bool free = name == "caller";
      for (std::size_t i = arguments.positional.size(); i < parameters && !free; ++i) {
        budget_.copy(name.size());
        free = node[i + 1].text == name;
      }
      if (!free) {
        fail(ErrorCode::invalid_argument, "the macro {} has no free parameter {}", quote(node.text),
             quote(name));
      }
      scope->set(name, value);
    }
    for (std::size_t i = 1; i < node.size(); ++i) {
      if (!scope->names.contains(node[i].text))
        scope->set(node[i].text, evaluate(node[i][0], scope));
    }
    return capture(node[0], scope);
  }

  Flow run_loop(const Node& node, const Value& items, std::size_t depth, const ScopePtr& scope,
                Text& out) {
    Loop loop{node, scope, loops_started_++, depth, elements(budget_, items), List(budget_)};
    loops_.push_back(&loop);  // A failure ends the rendering, so it need not pop this.
    for (; reach(loop, loop.index); ++loop.index) {
      const ScopePtr inner = inner_scope(scope);
      assign(node[0], loop.accepted[loop.index], inner);
      inner->set("loop", Value::handle(Kind::loop, loop.number));
      if (execute(node[3], inner, out) == Flow::leave_loop) break;
    }
    loops_.pop_back();
    return loop.accepted.empty() ? execute(node[4], inner_scope(scope), out) : Flow::onward;
  }

  // Applies the loop's condition as far as needed, and returns whether there is an item at `index`.
  bool reach(Loop& loop, std::size_t index) {
    const List& source = loop.source.list();
    while (loop.accepted.size() <= index && loop.consumed < source.size()) {
      const Value& item = source[loop.consumed++];
      if (const Node* condition = loop.node.children[2]) {
        const ScopePtr inner = inner_scope(loop.scope);
        assign(loop.node[0], item, inner);
        if (!evaluate(*condition, inner).truthy()) continue;
      }
      loop.accepted.push(item);
    }
    return index < loop.accepted.size();
  }

  Loop& find_loop(const Value& handle) {
    const auto found = std::find_if(loops_.rbegin(), loops_.rend(), [&](const Loop* loop) {
      return loop->number == handle.number();
    });
    if (found != loops_.rend()) return **found;
    fail(ErrorCode::unsupported, "a loop variable cannot be used after its loop");
  }

  Value loop_attribute(const Value& handle, std::string_view name) {
    Loop& loop = find_loop(handle);
    const std::size_t index = loop.index;
    if (name == "index") return Value::of(index + 1);
    if (name == "index0") return Value::of(index);
    if (name == "first") return Value::of(index == 0);
    if (name == "last") return Value::of(!reach(loop, index + 1));
    if (name == "previtem") return index > 0 ? loop.accepted[index - 1] : Value();
    if (name == "nextitem") return reach(loop, index + 1) ? loop.accepted[index + 1] : Value();
    if (name == "depth") return Value::of(loop.depth + 1);
    if (name == "depth0") return Value::of(loop.depth);
    if (name != "length" && name != "revindex" && name != "revindex0") return {};
    reach(loop, npos);
    if (name == "length") return Value::of(loop.accepted.size());
    return Value::of(loop.accepted.size() - index - (name == "revindex0" ? 1 : 0));
  }

  Value call_loop_method(const Value& handle, std::string_view name, const Arguments& arguments) {
    Loop& loop = find_loop(handle);
    const std::vector<Value>& values = arguments.positional;
    if (name == "cycle" && !values.empty()) return values[loop.index % values.size()];
    if (name != "changed") {
      fail(ErrorCode::invalid_argument, "expected loop.cycle(values) or loop.changed(values)");
    }
    List items(budget_);
    for (const Value& value : values) items.push(value);
    const Value previous = std::exchange(loop.last_changed, std::move(items));
    return Value::of(!equal(budget_, previous, loop.last_changed));
  }

  Value call_loop(const Value& handle, const Arguments& arguments) {
    const DepthGuard nesting(call_depth_, max_call_depth, "calls");
    const Loop& loop = find_loop(handle);
    if (loop.node.text != "recursive" || arguments.positional.size() != 1) {
      fail(ErrorCode::invalid_argument, "only a recursive loop can be called, with one argument");
    }
    Text out(budget_);
    run_loop(loop.node, arguments.positional[0], loop.depth + 1, loop.scope, out);
    return out;
  }

  // Evaluating operands moves `line_`, so each operation sets it again before it can fail.
  Value evaluate(const Node& node, const ScopePtr& scope) {
    line_ = node.line;
    const DepthGuard nesting = context_.descend();
    budget_.step();
    switch (node.op) {
      case Op::undefined: return {};
      case Op::none: return Value::none();
      case Op::boolean: return Value::of(node.integer != 0);
      case Op::integer: return Value::of(node.integer);
      case Op::real: return Value::of(node.real);
      case Op::string: return {budget_, node.text};
      case Op::name: return evaluate_name(node, scope);
      case Op::list:
      case Op::tuple: return evaluate_list(node, scope);
      case Op::dict: return evaluate_dict(node, scope);
      case Op::attribute:
      case Op::subscript: return evaluate_lookup(node, scope);
      case Op::slice: return evaluate_slice(node, scope);
      case Op::unary: return evaluate_unary(node, scope);
      case Op::binary:
      case Op::logical: return evaluate_binary(node, scope);
      case Op::comparison: return evaluate_comparison(node, scope);
      case Op::conditional: return evaluate(node[evaluate(node[0], scope).truthy() ? 1 : 2], scope);
      case Op::call: return evaluate_call(node, scope);
      case Op::filter:
      case Op::test: return evaluate_builtin(node, scope);
      case Op::capture: return capture(node[0], scope);
      case Op::macro: return define_macro(node, scope);
      default: fail(ErrorCode::internal, "a statement stands where an expression should");
    }
  }

  Value evaluate_name(const Node& node, const ScopePtr& scope) {
    for (const Scope* outer = scope.get(); outer != nullptr; outer = outer->parent.get()) {
      budget_.copy(node.text.size());
      const auto found = outer->names.find(node.text);
      if (found != outer->names.end()) return found->second;
    }
    if (const Value* found = variables_.find(node.text)) return *found;
    const Builtin* function = find_builtin(functions(), node.text);
    if (function == nullptr) return {};
    return Value::handle(Kind::function, static_cast<std::size_t>(function - functions().data()));
  }

  Value evaluate_list(const Node& node, const ScopePtr& scope) {
    List items(budget_);
    for (const Node* item : node.children) items.push(evaluate(*item, scope));
    return {std::move(items), node.op == Op::list ? Kind::list : Kind::tuple};
  }

  Value evaluate_dict(const Node& node, const ScopePtr& scope) {
    Dict members(budget_);
    for (std::size_t i = 0; i < node.size(); i += 2) {
      const Value key = evaluate(node[i], scope);
      members.set(key, evaluate(node[i + 1], scope));
    }
    return members;
  }

  Value evaluate_lookup(const Node& node, const ScopePtr& scope) {
    const Value object = evaluate(node[0], scope);
    const Value key = node.op == Op::subscript ? evaluate(node[1], scope) : Value();
    line_ = node.line;
    if (!object.defined()) refuse_undefined(node[0]);
    if (object.is(Kind::loop)) {
      return loop_attribute(object, key.defined() ? key.text().bytes : std::string_view(node.text));
    }
    return node.op == Op::subscript ? subscript(budget_, object, key)
                                    : attribute(budget_, object, node.text);
  }

  Value evaluate_slice(const Node& node, const ScopePtr& scope) {
    const Value object = evaluate(node[0], scope);
    const Arguments bounds = evaluate_arguments(node, scope);
    return slice(budget_, object, bounds.positional[0], bounds.positional[1], bounds.positional[2]);
  }

  Value evaluate_unary(const Node& node, const ScopePtr& scope) {
    const Value operand = evaluate(node[0], scope);
    if (node.text == "not") return Value::of(!operand.truthy());
    if (node.text == "-") return negate(operand);
    return operand.is_integer() ? Value::of(operand.integer()) : Value::of(operand.real());
  }

  Value evaluate_binary(const Node& node, const ScopePtr& scope) {
    Value left = evaluate(node[0], scope);
    if (node.op == Op::logical && left.truthy() == (node.text == "or")) return left;
    Value right = evaluate(node[1], scope);
    if (node.op == Op::logical) return right;
    line_ = node.line;
    return apply_operator(budget_, node.text, left, right);
  }

  Value evaluate_comparison(const Node& node, const ScopePtr& scope) {
    Value left = evaluate(node[0], scope);
    for (std::size_t i = 1; i < node.size(); ++i) {
      Value right = evaluate(node[i][0], scope);
      line_ = node[i].line;
      if (!apply_comparison(budget_, node[i].text, left, right)) return Value::of(false);
      left = std::move(right);
    }
    return Value::of(true);
  }

  Value evaluate_builtin(const Node& node, const ScopePtr& scope) {
    // Looked up only now, so that an unknown name in a branch that is not taken does no harm.
    const Builtin& builtin = node.op == Op::filter ? find_filter(node.text) : find_test(node.text);
    const Value operand = evaluate(node[0], scope);
    return invoke(context_, builtin, operand, evaluate_arguments(node, scope));
  }

  Value evaluate_call(const Node& node, const ScopePtr& scope) {
    const Node& target = node[0];
    const bool is_method = target.op == Op::attribute;
    const Value receiver = is_method ? evaluate(target[0], scope) : Value();
    const Value callee =
        is_method ? attribute(budget_, receiver, target.text) : evaluate(target, scope);
    Arguments arguments = evaluate_arguments(node, scope);
    if (receiver.is(Kind::loop)) return call_loop_method(receiver, target.text, arguments);
    switch (callee.kind()) {
      case Kind::macro: return call_macro(macros_[callee.number()], arguments);
      case Kind::loop: return call_loop(callee, arguments);
      case Kind::function:
        return invoke(context_, functions()[callee.number()], receiver, std::move(arguments));
      case Kind::method: {
        const Value& self = callee.list()[0];
        const Builtin& method = *find_method(self, callee.list()[1].text().bytes);
        return invoke(context_, method, self, std::move(arguments));
      }
      default: refuse_call(target, receiver, callee);
    }
  }

  // Evaluates all children but the first, which is the callee or operand.
  Arguments evaluate_arguments(const Node& node, const ScopePtr& scope) {
    const DepthGuard nesting = context_.descend();
    Arguments arguments;
    for (std::size_t i = 1; i < node.size(); ++i) {
      if (node[i].op == Op::labelled) {
        arguments.named.emplace_back(node[i].text, evaluate(node[i][0], scope));
      } else {
        arguments.positional.push_back(evaluate(node[i], scope));
      }
    }
    line_ = node.line;
    return arguments;
  }

  Budget& budget_;
  const Dict& variables_;
  int& line_;
  Context context_;
  std::deque<Macro> macros_;  // A running macro stays in place while others are defined.
  std::vector<Loop*> loops_;  // Innermost last. They live on the stack.
  std::size_t loops_started_ = 0;
  std::size_t call_depth_ = 0;
};

}  // namespace

Text interpret(const Node& root, Budget& budget, const Dict& variables, std::time_t now,
               int& line) {
  return Interpreter(budget, variables, now, line).run(root);
}

}  // namespace drywood::jinja
