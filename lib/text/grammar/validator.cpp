#include "grammar/validator.hpp"

#include "base/strings.hpp"
#include "grammar/compiler.hpp"
#include "grammar/earley.hpp"
#include "grammar/json_parser.hpp"
#include "grammar/text_parser.hpp"

namespace drywood::grammar {
namespace {

template <class Parser, class... Arguments>
bool parses(std::string_view text, const Arguments&... arguments) {
  Budget budget(max_step_work, "follow");
  Parser parser(arguments..., budget);
  auto cursor = parser.start();
  for (const char byte : text) {
    budget.refill();
    if (!parser.step(cursor, static_cast<std::uint8_t>(byte))) return false;
  }
  return parser.is_complete(cursor);
}

}  // namespace

bool satisfies(const Constraint& constraint, std::string_view text) {
  const CompiledConstraint compiled = compile_constraint(constraint);
  if (const auto* program = std::get_if<JsonProgram>(&compiled.form)) {
    return parses<JsonParser>(trimmed(text), *program);
  }
  if (const auto* dfa = std::get_if<Dfa>(&compiled.form)) {
    return parses<TextParser<DfaAutomaton>>(text, *dfa);
  }
  return parses<TextParser<EarleyAutomaton>>(text, std::get<Grammar>(compiled.form));
}

}  // namespace drywood::grammar
