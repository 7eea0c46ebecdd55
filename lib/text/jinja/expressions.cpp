// Evaluating operands moves `line_`, so each operation sets it again before it can fail.
#include "jinja/interpreter.hpp"
#include "jinja/lookup.hpp"
#include "jinja/operators.hpp"

namespace drywood::jinja {
namespace {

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

}  // namespace

Value Interpreter::evaluate(const Node& node, const ScopePtr& scope) {
  line_ = node.line;
  const Level level = context_.descend();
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

Value Interpreter::evaluate_name(const Node& node, const ScopePtr& scope) {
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

Value Interpreter::evaluate_list(const Node& node, const ScopePtr& scope) {
  List items(budget_);
  for (const Node* item : node.children) items.push(evaluate(*item, scope));
  return {std::move(items), node.op == Op::list ? Kind::list : Kind::tuple};
}

Value Interpreter::evaluate_dict(const Node& node, const ScopePtr& scope) {
  Dict members(budget_);
  for (std::size_t i = 0; i < node.size(); i += 2) {
    const Value key = evaluate(node[i], scope);
    members.set(key, evaluate(node[i + 1], scope));
  }
  return members;
}

Value Interpreter::evaluate_lookup(const Node& node, const ScopePtr& scope) {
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

Value Interpreter::evaluate_slice(const Node& node, const ScopePtr& scope) {
  const Value object = evaluate(node[0], scope);
  const Arguments bounds = evaluate_arguments(node, scope);
  return slice(budget_, object, bounds.positional[0], bounds.positional[1], bounds.positional[2]);
}

Value Interpreter::evaluate_unary(const Node& node, const ScopePtr& scope) {
  const Value operand = evaluate(node[0], scope);
  if (node.text == "not") return Value::of(!operand.truthy());
  if (node.text == "-") return negate(operand);
  return operand.is_integer() ? Value::of(operand.integer()) : Value::of(operand.real());
}

Value Interpreter::evaluate_binary(const Node& node, const ScopePtr& scope) {
  Value left = evaluate(node[0], scope);
  if (node.op == Op::logical && left.truthy() == (node.text == "or")) return left;
  Value right = evaluate(node[1], scope);
  if (node.op == Op::logical) return right;
  line_ = node.line;
  return apply_operator(budget_, node.text, left, right);
}

Value Interpreter::evaluate_comparison(const Node& node, const ScopePtr& scope) {
  Value left = evaluate(node[0], scope);
  for (std::size_t i = 1; i < node.size(); ++i) {
    Value right = evaluate(node[i][0], scope);
    line_ = node[i].line;
    if (!apply_comparison(budget_, node[i].text, left, right)) return Value::of(false);
    left = std::move(right);
  }
  return Value::of(true);
}

Value Interpreter::evaluate_builtin(const Node& node, const ScopePtr& scope) {
  // Looked up only now, so that an unknown name in a branch that is not taken does no harm.
  const Builtin& builtin = node.op == Op::filter ? find_filter(node.text) : find_test(node.text);
  const Value operand = evaluate(node[0], scope);
  return invoke(context_, builtin, operand, evaluate_arguments(node, scope));
}

Value Interpreter::evaluate_call(const Node& node, const ScopePtr& scope) {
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

// All children but the first.
Arguments Interpreter::evaluate_arguments(const Node& node, const ScopePtr& scope) {
  const Level level = context_.descend();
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

}  // namespace drywood::jinja
