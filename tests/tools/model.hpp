// The tiny model with a template that has reasoning and calls.
#pragma once

#include "engine/fixture.hpp"
#include "support/files.hpp"

namespace drywood::test {

inline const Model& tool_model() {
  static const Model model = tiny_model(
      {.layers = 1, .context = 4096, .chat_template = read_file("tools/template.jinja")});
  return model;
}

/// The model says `script`, through all the replies of this engine.
inline Engine scripted_engine(std::string_view script) {
  return unwrap(Engine::create(
      tool_model(),
      {.backend = scripted(script), .speculate = false, .health = {.audit_share = 0}}));
}

/// Its schema allows only short calls, so random weights soon finish one.
inline Tool lamp_tool() {
  return {"lamp", "Switches a lamp", R"({"properties": {"on": {"type": "boolean"},
           "room": {"enum": ["hall", "attic"]}}, "required": ["on", "room"]})"};
}

inline std::string lamp_call(std::string_view room) {
  return format_text(
      "<tool_call>\n{{\"name\": \"lamp\", \"arguments\": {{\"on\": true, \"room\": "
      "\"{}\"}}}}\n</tool_call>",
      room);
}

inline Request lamp_request(GenerateOptions options = {}) {
  return {.messages = {{"user", "Light!"}}, .options = std::move(options), .tools = {lamp_tool()}};
}

/// Puts a completion together again from a reply's events.
inline Completion from_events(const Reply& reply) {
  using Kind = ReplyEvent::Kind;
  Completion all;
  std::string arguments;
  for (std::size_t index = 0;; ++index) {
    const ReplyEvent event = reply.event(index).value();
    if (event.kind == Kind::end) return all;
    if (event.kind == Kind::text) all.text += event.text;
    if (event.kind == Kind::reasoning) all.reasoning += event.text;
    if (event.kind == Kind::tool_arguments) arguments += event.text;
    if (event.kind != Kind::tool_call_end) continue;
    REQUIRE(event.text == std::exchange(arguments, {}));
    all.tool_calls.push_back(
        {std::string(event.call_id), std::string(event.tool_name), std::string(event.text)});
  }
}

inline void require_same_turn(const Completion& found, const Completion& expected) {
  REQUIRE(found.reasoning == expected.reasoning);
  REQUIRE(found.text == expected.text);
  REQUIRE(found.tool_calls == expected.tool_calls);
}

}  // namespace drywood::test
