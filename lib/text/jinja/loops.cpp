// The `for` statement and its `loop` variable.
#include <algorithm>

#include "jinja/interpreter.hpp"
#include "jinja/lookup.hpp"

namespace drywood::jinja {

Interpreter::Flow Interpreter::run_loop(const Node& node, const Value& items, std::size_t depth,
                                        const ScopePtr& scope, Text& out) {
  Loop loop{node, scope, loops_started_++, depth, elements(budget_, items), List(budget_)};
  loops_.push_back(&loop);  // A failure ends the rendering, so it need not take this off again.
  for (; reach(loop, loop.index); ++loop.index) {
    const ScopePtr inner = inner_scope(scope);
    assign(node[0], loop.accepted[loop.index], inner);
    inner->set("loop", Value::handle(Kind::loop, loop.number));
    if (execute(node[3], inner, out) == Flow::leave_loop) break;
  }
  loops_.pop_back();
  return loop.accepted.empty() ? execute(node[4], inner_scope(scope), out) : Flow::onward;
}

// Whether the loop has an item at `index`.
bool Interpreter::reach(Loop& loop, std::size_t index) {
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

Interpreter::Loop& Interpreter::find_loop(const Value& handle) {
  const auto found = std::find_if(loops_.rbegin(), loops_.rend(), [&](const Loop* loop) {
    return loop->number == handle.number();
  });
  if (found != loops_.rend()) return **found;
  fail(ErrorCode::unsupported, "a loop variable cannot be used after its loop");
}

Value Interpreter::loop_attribute(const Value& handle, std::string_view name) {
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

Value Interpreter::call_loop_method(const Value& handle, std::string_view name,
                                    const Arguments& arguments) {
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

Value Interpreter::call_loop(const Value& handle, const Arguments& arguments) {
  const Level level(call_depth_, max_call_depth, "calls");
  const Loop& loop = find_loop(handle);
  if (loop.node.text != "recursive" || arguments.positional.size() != 1) {
    fail(ErrorCode::invalid_argument, "only a recursive loop can be called, with one argument");
  }
  Text out(budget_);
  run_loop(loop.node, arguments.positional[0], loop.depth + 1, loop.scope, out);
  return out;
}

}  // namespace drywood::jinja
