// The recorded replies that make_golden.py writes.
#pragma once

#include "tools/fixture.hpp"

namespace drywood::test {

struct RecordedReply {
  std::string syntax;
  std::string reasoning_open;
  std::string template_file;  ///< In the test data, if it has one.
  bool opened;                ///< The prompt ends inside the reasoning.
  std::string reply;
  std::optional<std::size_t> crc;  ///< Of the prompt after the calls' results.
  Message message;                 ///< As transformers reads the reply.
};

struct RecordedReplies {
  std::vector<Tool> tools;
  std::vector<RecordedReply> cases;
};

inline RecordedReplies read_recorded_replies() {
  const Json json = read_json_file("tools/golden.json");
  const JsonField root(json, "golden.json");
  RecordedReplies all;
  for (const JsonField& item : root["tools"].items()) {
    const JsonField tool = item["function"];
    all.tools.emplace_back(tool["name"].string(), tool["description"].string(),
                           tool["parameters"].json().dump());
  }
  for (const JsonField& item : root["cases"].items()) {
    Message message{"assistant", item["text"].string(), item["reasoning"].string()};
    for (const JsonField& call : item["calls"].items()) {
      message.tool_calls.push_back({make_call_id(message.tool_calls.size()), call["name"].string(),
                                    call["arguments"].json().dump_strict()});
    }
    all.cases.push_back(
        {item["syntax"].string(), item["reasoning_open"].string(), item["template"].string(),
         item["opened"].boolean(), item["reply"].string(),
         item["crc"] ? std::optional(item["crc"].integer(0, UINT32_MAX)) : std::nullopt,
         std::move(message)});
  }
  return all;
}

inline turn::TurnRules rules_of(const RecordedReply& recorded) {
  return {.start = recorded.opened ? TurnStart::reasoning_opened : TurnStart::fresh,
          .reasoning = reasoning_syntax(recorded.reasoning_open),
          .calls = &call_syntax(recorded.syntax)};
}

}  // namespace drywood::test
