#include "jinja/template.hpp"

#include "base/cpu.hpp"
#include "jinja/interpreter.hpp"
#include "jinja/parser.hpp"

namespace drywood::jinja {

Template::Template(std::string_view source, std::string name) : name_(std::move(name)) {
  if (source.size() > max_source_bytes) {
    fail(ErrorCode::limit_exceeded, "{}: expected a template of at most {} bytes, found {}", name_,
         max_source_bytes, source.size());
  }
  const FloatMode mode;
  int line = 1;
  try {
    parse(source, tree_, line);
  } catch (const Failure& failure) {
    locate(failure, line);
  }
}

Text Template::render(Budget& budget, const Dict& variables, std::time_t now) const {
  const FloatMode mode;
  int line = 1;
  try {
    return interpret(*tree_.root, budget, variables, now, line);
  } catch (const Failure& failure) {
    locate(failure, line);
  }
}

std::string Template::literals() const {
  std::string joined;
  for (const Node& node : tree_.nodes) {
    if (node.op == Op::text || node.op == Op::string) joined += node.text;
  }
  return joined;
}

void Template::locate(const Failure& failure, int line) const {
  fail(failure.error().code, "{}: line {}: {}", name_, line, failure.error().message);
}

}  // namespace drywood::jinja
