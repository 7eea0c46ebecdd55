#include "jinja/interpreter.hpp"
#include "jinja/lookup.hpp"
#include "jinja/printer.hpp"

namespace drywood::jinja {
namespace {

// An estimate for a scope, or for one name in it.
constexpr std::size_t scope_overhead = 128;

}  // namespace

Interpreter::Scope::Scope(Budget& budget, ScopePtr outer)
    : lease(budget), parent(std::move(outer)) {
  lease.grow(scope_overhead);
}

void Interpreter::Scope::set(std::string_view name, Value value) {
  lease.budget().step();
  if (names.insert_or_assign(name, std::move(value)).second) lease.grow(scope_overhead);
}

Interpreter::ScopePtr Interpreter::inner_scope(const ScopePtr& outer) {
  budget_.step();
  return std::make_shared<Scope>(budget_, outer);
}

Text Interpreter::run(const Node& root) {
  Text out(budget_);
  execute(root, inner_scope(nullptr), out);
  return out;
}

Interpreter::Flow Interpreter::execute(const Node& node, const ScopePtr& scope, Text& out) {
  line_ = node.line;
  const Level level = context_.descend();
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

Interpreter::Flow Interpreter::execute_with(const Node& node, const ScopePtr& scope, Text& out) {
  const ScopePtr inner = inner_scope(scope);
  for (std::size_t i = 1; i < node.size(); ++i)
    assign(node[i][0], evaluate(node[i][1], scope), inner);
  return execute(node[0], inner, out);
}

void Interpreter::assign(const Node& target, const Value& value, const ScopePtr& scope) {
  if (target.op == Op::name) return scope->set(target.text, value);
  if (target.op == Op::attribute)
    return evaluate(target[0], scope).members().set(target.text, value);
  const Level level = context_.descend();
  const Value items = elements(budget_, value);
  if (items.list().size() != target.size()) {
    fail(ErrorCode::invalid_argument, "expected {} values to unpack, found {}", target.size(),
         items.list().size());
  }
  for (std::size_t i = 0; i < target.size(); ++i) assign(target[i], items.list()[i], scope);
}

Value Interpreter::capture(const Node& block, const ScopePtr& scope) {
  Text out(budget_);
  execute(block, inner_scope(scope), out);
  return out;
}

Value Interpreter::define_macro(const Node& node, const ScopePtr& scope) {
  scope->lease.grow(sizeof(Macro));
  macros_.push_back({&node, scope});
  return Value::handle(Kind::macro, macros_.size() - 1);
}

Value Interpreter::call_macro(const Macro& macro, const Arguments& arguments) {
  const Level level(call_depth_, max_call_depth, "calls");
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
    if (!scope->names.contains(node[i].text)) scope->set(node[i].text, evaluate(node[i][0], scope));
  }
  return capture(node[0], scope);
}

}  // namespace drywood::jinja
