// One turn under its constraint and its reader, with no model.
#pragma once

#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/access.hpp"
#include "format/json.hpp"
#include "grammar/fixture.hpp"
#include "grammar/validator.hpp"
#include "request/fields.hpp"
#include "tools/tool_support.hpp"
#include "turn/turn_matcher.hpp"

namespace drywood::test {

/// How a vocabulary has the tags of markup.
enum class Tags { text, added, control };

inline const std::vector<std::string>& all_tags() {
  static const std::vector<std::string> tags{"<think>",
                                             "</think>",
                                             "<tool_call>",
                                             "</tool_call>",
                                             "<tool_response>",
                                             "<|python_tag|>",
                                             "[TOOL_CALLS]",
                                             "[CALL_ID]",
                                             "[ARGS]",
                                             "[THINK]",
                                             "[/THINK]",
                                             "<|tool_call|>",
                                             "<|/tool_call|>",
                                             "<|tool_call_start|>",
                                             "<|tool_call_end|>",
                                             "<|tool_call>",
                                             "<tool_call|>",
                                             "<|\"|>",
                                             "<|channel>",
                                             "<channel|>",
                                             "<|channel|>",
                                             "<|message|>",
                                             "<|constrain|>",
                                             "<|start|>",
                                             "<|end|>"};
  return tags;
}

/// The bytes, then the words, then the control tokens "<|stop|>" and "<|pad|>", then any tags. It
/// has no merges, so it encodes text byte by byte.
inline Tokenizer make_turn_tokenizer(const std::set<std::string>& words, Tags tags) {
  Json::Object vocabulary;
  const auto add_word = [&](const std::string& bytes) {
    std::string spelling;
    append_byte_spelling(spelling, bytes);
    vocabulary.emplace_back(spelling, vocabulary.size());
  };
  for (int byte = 0; byte < 256; ++byte) add_word(std::string(1, static_cast<char>(byte)));
  for (const std::string& word : words) {
    if (word.size() > 1 && std::ranges::count(all_tags(), word) == 0) add_word(word);
  }
  Json::Array added;
  const auto add_tag = [&](const std::string& text, bool special) {
    added.push_back(Json()
                        .add("id", vocabulary.size() + added.size())
                        .add("content", text)
                        .add("special", special));
  };
  add_tag("<|stop|>", true);
  add_tag("<|pad|>", true);
  for (const std::string& tag : all_tags()) {
    if (tags != Tags::text) add_tag(tag, tags == Tags::control);
  }
  return open_tables(compile_json(format_text(
      R"({{"added_tokens": {}, "decoder": {{"type": "ByteLevel"}},
           "pre_tokenizer": {{"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}},
           "model": {{"type": "BPE", "vocab": {}, "merges": []}}}})",
      Json(added).dump(), Json(vocabulary).dump())));
}

inline const CallSyntax& call_syntax(std::string_view name) {
  const auto found = std::ranges::find(call_syntaxes(), name, &CallSyntax::name);
  return found == call_syntaxes().end() ? generic_call_syntax() : *found;
}

/// The last one that opens so, or null.
inline const ReasoningSyntax* reasoning_syntax(std::string_view open) {
  const ReasoningSyntax* found = nullptr;
  for (const ReasoningSyntax& syntax : reasoning_syntaxes())
    found = syntax.open == open ? &syntax : found;
  return found;
}

/// Throws `std::logic_error` where the matcher and the reader break a promise.
class CheckedTurn {
 public:
  CheckedTurn(const Tokenizer& tokenizer, turn::TurnRules rules, const std::vector<Tool>& tools,
              const Constraint& constraint = {}, bool parallel = true)
      : tools_(tools), stop_(tokenizer.find("<|stop|>").value()) {
    for (const Tool& tool : tools) rules.names.push_back(tool.name);
    rules.constrained = static_cast<bool>(constraint);
    const auto scanner = std::make_shared<const turn::TurnScanner>(tokenizer, std::move(rules));
    tools::TurnCalls calls;
    if (!tools.empty())
      calls = Access::impl(tools.front())->follow_calls(scanner, {tools, parallel});
    matcher_ = turn::make_turn_matcher(
        scanner, constraint ? grammar::TokenMatcher::create(tokenizer, constraint) : nullptr,
        std::move(calls.matcher), {stop_});
    reader_ = std::make_unique<turn::TurnReader>(scanner, std::move(calls.reader),
                                                 std::vector<std::string>(), true);
  }

  grammar::TokenMatcher& matcher() { return *matcher_; }
  Token stop() const { return stop_; }

  /// False if the token is not allowed.
  bool push(Token token) {
    if (!matcher_->advance(token)) return false;
    if (token != stop_) record(reader_->push(token));
    return true;
  }

  const Completion& finish() {
    record(reader_->finish());
    require(!matcher_->is_complete() || !open_, "a whole turn has a call that has not ended");
    return result_;
  }

 private:
  static void require(bool holds, const std::string& problem) {
    if (!holds) throw std::logic_error(problem);
  }

  void record(std::span<const ReplyEvent> events) {
    using Kind = ReplyEvent::Kind;
    for (const ReplyEvent& event : events) {
      require(is_well_formed(event.text), "a piece is not UTF-8");
      require(open_.has_value() == (event.kind > Kind::tool_call), "an event is out of order");
      if (event.kind == Kind::text) result_.text += event.text;
      if (event.kind == Kind::reasoning) result_.reasoning += event.text;
      if (event.kind == Kind::tool_call)
        open_ = ToolCall{std::string(event.call_id), std::string(event.tool_name)};
      if (event.kind == Kind::tool_arguments) open_.value().arguments += event.text;
      if (event.kind != Kind::tool_call_end) continue;
      require(event.call == result_.tool_calls.size(), "a call has the wrong index");
      const ToolCall& call = result_.tool_calls.emplace_back(std::exchange(open_, {}).value());
      const auto tool = std::ranges::find(tools_, call.name, &Tool::name);
      require(tool != tools_.end() && Access::impl(*tool)->takes(*tool, call.arguments),
              "this call is not valid: " + call.name + call.arguments);
    }
  }

  std::vector<Tool> tools_;
  Token stop_;
  std::unique_ptr<grammar::TokenMatcher> matcher_;
  std::unique_ptr<turn::TurnReader> reader_;
  std::optional<ToolCall> open_;
  Completion result_;
};

/// Between them they have every kind of value, and values that XML could read in two ways.
inline std::vector<Tool> varied_tools() {
  return {{"f", "", R"({"properties": {"a": {"type": ["string", "null"], "maxLength": 3},
             "ab": {"type": "integer", "minimum": -5, "maximum": 99}}, "required": ["ab"]})"},
          {"f.g", "", R"({"properties": {"a": {"enum": ["it's", "\"", "1", 12, true, "é\n<"]},
             "b": {"type": "array", "maxItems": 2, "items": {"type": ["boolean", "string"]}},
             "c": {"properties": {"x": {"pattern": "^[ab]{2}$"}}, "required": ["x"], "type": "object"}},
             "required": ["a"]})"},
          {"any", "", R"({"type": "object", "maxProperties": 2})"},
          {"none", ""}};
}

}  // namespace drywood::test
