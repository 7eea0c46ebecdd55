// The maker of a `Tool`, and the functions that it hands to the engine and the router.
#include <utility>

#include "base/strings.hpp"
#include "grammar/validator.hpp"
#include "request/fields.hpp"
#include "tools/call_matcher.hpp"

namespace drywood {
namespace tools {
namespace {

class ParsingReader final : public turn::CallReader {
 public:
  explicit ParsingReader(std::shared_ptr<const CallGrammar> calls) : parser_(std::move(calls)) {}

  Progress read(Symbol symbol, std::string& arguments) override {
    using Stage = CallParser::Stage;
    const Stage before = cursor_.stage;
    parser_.budget().refill();
    if (!parser_.step(cursor_, symbol, &arguments)) {
      fail(ErrorCode::internal, "the reply has a tool call that its constraint does not allow");
    }
    if (before != Stage::name || cursor_.stage == Stage::name) {
      return {.ended = before != Stage::after_arguments && cursor_.stage == Stage::after_arguments};
    }
    call_ = {parser_.calls().id_of(cursor_.call), parser_.calls().functions[cursor_.first].name};
    return {.begun = &call_};
  }

 private:
  CallParser parser_;
  CallParser::Cursor cursor_;
  ToolCall call_;
};

TurnCalls follow_calls(std::shared_ptr<const turn::TurnScanner> scanner,
                       const CallOptions& options) {
  const auto calls = std::make_shared<const CallGrammar>(std::move(scanner), options);
  return {make_call_matcher(calls), std::make_unique<ParsingReader>(calls)};
}

bool takes(const Tool& tool, std::string_view arguments) {
  return trimmed(arguments).starts_with('{') &&
         grammar::satisfies(Constraint::json_schema(std::string(schema_of(tool))), arguments);
}

constexpr detail::ToolSupport support{follow_calls, takes};

}  // namespace
}  // namespace tools

Tool::Tool(std::string tool_name, std::string what_it_does, std::string schema) noexcept
    : name(std::move(tool_name)),
      description(std::move(what_it_does)),
      parameters(std::move(schema)),
      impl_(&tools::support) {}

}  // namespace drywood
