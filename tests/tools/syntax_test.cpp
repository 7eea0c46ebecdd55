// Recorded replies in every syntax, against what transformers reads in them.
#include "support/test.hpp"
#include "tools/golden.hpp"

namespace drywood::test {
namespace {

constexpr std::size_t longest_word = 4;

std::set<std::string> all_words(std::string_view text) {
  std::set<std::string> words;
  for (std::size_t at = 0; at < text.size(); ++at) {
    for (std::size_t size = 2; size <= longest_word; ++size) words.emplace(text.substr(at, size));
  }
  return words;
}

/// The tags stay whole, and the bytes between them are joined at random, up to `longest` at a time.
std::vector<Token> split(const Tokenizer& tokenizer, std::string_view text, std::size_t longest,
                         Random& random) {
  const std::vector<Token> single = unwrap(tokenizer.encode(text, {.parse_special = true}));
  std::vector<Token> tokens;
  for (std::size_t at = 0; at < single.size();) {
    std::string word;
    for (std::size_t size = 1 + random.below(longest);
         size > 0 && at < single.size() && single[at] < 256; --size) {
      append_byte_spelling(word, std::string(1, static_cast<char>(single[at++])));
    }
    tokens.push_back(word.empty() ? single[at++] : tokenizer.find(word).value());
  }
  return tokens;
}

/// Nothing if the text is refused, or the turn cannot end after it.
std::optional<Completion> read_turn(std::string_view syntax, std::string_view text,
                                    const std::vector<Tool>& tools, turn::TurnRules rules = {},
                                    Tags tags = Tags::added, const Constraint& constraint = {},
                                    bool parallel = true) {
  const Tokenizer tokenizer = make_turn_tokenizer({}, tags);
  rules.calls = &call_syntax(syntax);
  CheckedTurn turn(tokenizer, rules, tools, constraint, parallel);
  for (const Token token : unwrap(tokenizer.encode(text, {.parse_special = true}))) {
    if (!turn.push(token)) return std::nullopt;
  }
  return turn.push(turn.stop()) ? std::optional(turn.finish()) : std::nullopt;
}

std::string hermes_call(std::string_view name, std::string_view arguments) {
  return format_text("<tool_call>\n{{\"name\": \"{}\", \"arguments\": {}}}\n</tool_call>", name,
                     arguments);
}

TEST_CASE("a recorded reply gives transformers' calls, however it is split into tokens") {
  const RecordedReplies golden = read_recorded_replies();
  std::set<std::string_view> covered;
  Random random(1);
  for (const RecordedReply& recorded : golden.cases) {
    covered.insert(recorded.syntax);
    for (const Tags tags : {Tags::text, Tags::added, Tags::control}) {
      const Tokenizer tokenizer = make_turn_tokenizer(all_words(recorded.reply), tags);
      for (std::size_t round = 0; round < 8; ++round) {
        CAPTURE(recorded.reply, tags, round);
        CheckedTurn turn(tokenizer, rules_of(recorded), golden.tools);
        const auto tokens = split(tokenizer, recorded.reply, round == 0 ? 1 : longest_word, random);
        REQUIRE(std::ranges::all_of(tokens, [&](Token token) { return turn.push(token); }));
        REQUIRE(turn.push(turn.stop()));
        const Completion& found = turn.finish();
        REQUIRE(found.reasoning == recorded.message.reasoning);
        REQUIRE(found.text == recorded.message.content);
        REQUIRE(found.tool_calls == recorded.message.tool_calls);
      }
    }
  }
  for (const CallSyntax& syntax : call_syntaxes()) CHECK(covered.contains(syntax.name));
}

TEST_CASE("a reply that is cut at any byte has only whole calls") {
  const RecordedReplies golden = read_recorded_replies();
  const Tokenizer tokenizer = make_turn_tokenizer({}, Tags::control);
  for (const RecordedReply& recorded : golden.cases) {
    const auto tokens = unwrap(tokenizer.encode(recorded.reply, {.parse_special = true}));
    for (std::size_t size = 0; size < tokens.size(); ++size) {
      CheckedTurn turn(tokenizer, rules_of(recorded), golden.tools);
      for (const Token token : std::span(tokens).first(size)) turn.push(token);
      const std::vector<ToolCall>& calls = turn.finish().tool_calls;
      if (std::equal(calls.begin(), calls.end(), recorded.message.tool_calls.begin())) continue;
      FAIL(recorded.reply << " cut at " << size);
    }
  }
}

TEST_CASE("a closing marker inside an argument ends nothing") {
  const std::vector<Tool> tools{{"f", "", R"({"properties": {"a": {"type": "string"}}})"}};
  const auto arguments = [&](std::string_view syntax, std::string_view text) {
    return read_turn(syntax, text, tools).value().tool_calls.at(0).arguments;
  };
  CHECK(arguments("hermes", hermes_call("f", R"({"a": "</tool_call>"})")) ==
        R"({"a": "</tool_call>"})");
  CHECK(
      arguments("lfm2", "<|tool_call_start|>[f(a='it\\'s)]<|tool_call_end|>')]<|tool_call_end|>") ==
      R"({"a": "it's)]<|tool_call_end|>"})");
  CHECK(arguments(
            "qwen-xml",
            "<tool_call>\n<function=f>\n<parameter=a>\n\n x</parameter>\n</para\n\n</parameter>\n"
            "</function>\n</tool_call>") == R"({"a": "\n x</parameter>\n</para\n"})");
}

TEST_CASE("an XML value takes its type from the schema") {
  const auto value = [](std::string_view schema, std::string_view text) {
    const auto found = read_turn(
        "qwen-xml",
        format_text(
            "<tool_call>\n<function=f>\n<parameter=a>\n{}\n</parameter>\n</function>\n</tool_call>",
            text),
        {{"f", "", format_text(R"({{"properties": {{"a": {}}}}})", schema)}});
    const std::string json = found ? found->tool_calls.at(0).arguments : "";
    return found ? json.substr(6, json.size() - 7) : "refused";
  };
  CHECK(value(R"({"type": "string"})", "12") == R"("12")");
  CHECK(value(R"({"type": "string"})", "") == R"("")");
  CHECK(value(R"({"type": "integer"})", "007") == "refused");
  CHECK(value(R"({"type": ["string", "integer"]})", "007") == R"("007")");
  CHECK(value(R"({"type": ["string", "integer"]})", "12") == "12");
  CHECK(value(R"({"type": ["string", "null"]})", "None") == "null");
  CHECK(value(R"({"type": ["string", "null"]})", "None at all") == R"("None at all")");
  CHECK(value(R"({"type": "boolean"})", "True") == "true");
  CHECK(value(R"({"type": "boolean"})", "false") == "false");
  CHECK(value(R"({"enum": ["one", 1]})", "1") == "1");
  CHECK(value("{}", "{\"k\":[1,\n 'x']}") == R"({"k": [1, "x"]})");
  CHECK(value("{}", R"({"k": 1} and more)") == R"("{\"k\": 1} and more")");
  CHECK(value("{}", R"("x")") == R"("\"x\"")");
}

TEST_CASE("the choice of tools and the schemas decide what can be written") {
  const std::vector<Tool> tools = varied_tools();
  const std::string call = hermes_call("f", R"({"ab": 1})");
  CHECK(read_turn("hermes", call + '\n' + call, tools).value().tool_calls.size() == 2);
  CHECK_FALSE(read_turn("hermes", call + '\n' + call, tools, {}, Tags::added, {}, false));
  CHECK_FALSE(read_turn("hermes", hermes_call("g", "{}"), tools));
  CHECK_FALSE(read_turn("hermes", hermes_call("f", R"({"ab": 100})"), tools));
  CHECK_FALSE(read_turn("hermes", hermes_call("f", R"({"ab": 1, "invented": 1})"), tools));
  CHECK(read_turn("hermes", hermes_call("any", R"({"invented": 1})"), tools));
  CHECK_FALSE(read_turn("hermes", call + "Done.", tools));
  for (const char* stray : {"So </tool_call>", "So <tool_response>", "<think>a</think>b</think>"}) {
    CHECK_FALSE(read_turn("hermes", stray, tools, {.reasoning = reasoning_syntax("<think>")}));
  }

  CHECK_FALSE(read_turn("hermes", call, tools, {.choice = ToolChoice::none}));
  CHECK_FALSE(read_turn("hermes", "Yes.", tools, {.choice = ToolChoice::required}));
  CHECK_FALSE(read_turn("hermes", "", tools, {.choice = ToolChoice::required}));

  // With a constraint, the reply is either calls or such a text, and the reasoning is free.
  const turn::TurnRules reasons{.reasoning = reasoning_syntax("<think>")};
  const auto constrained = [&](const std::string& text) {
    return read_turn("hermes", text, tools, reasons, Tags::text, Constraint::regex("<t|yes"));
  };
  CHECK(constrained("<think>\nno\n</think>\n\nyes").value().text == "yes");
  CHECK(constrained("<t").value().text == "<t");
  CHECK(constrained("<think>no" + call).value().reasoning == "no");
  CHECK_FALSE(constrained("<think>\nno"));
  CHECK_FALSE(constrained("no"));
}

TEST_CASE("text that only looks like a call stays text") {
  const std::vector<Tool> tools = varied_tools();
  CHECK(read_turn("llama-3", R"({"name": "fred"})", tools).value().text == R"({"name": "fred"})");
  CHECK(read_turn("llama-3", R"(Say {"name": "f"})", tools).value().tool_calls.empty());

  // A model quotes a tool's result, in which the markup was never a token.
  const Tokenizer tokenizer = make_turn_tokenizer({}, Tags::added);
  CheckedTurn turn(tokenizer, {.calls = &call_syntax("hermes")}, tools);
  const std::string quoted = hermes_call("none", "{}");
  for (const unsigned char byte : quoted) REQUIRE(turn.push(byte));
  const Completion& found = turn.finish();
  CHECK(found.text == quoted);
  CHECK(found.tool_calls.empty());
}

TEST_CASE("with no constraint, stray markup is dropped") {
  const Tokenizer tokenizer = make_turn_tokenizer({}, Tags::added);
  turn::TurnReader reader(std::make_shared<turn::TurnScanner>(
                              tokenizer, turn::TurnRules{.reasoning = reasoning_syntax("<think>")}),
                          nullptr, {}, true);
  std::string text;
  for (const Token token : unwrap(tokenizer.encode("<think>a</think>b</think>c<tool_call>"))) {
    for (const ReplyEvent& event : reader.push(token))
      text += event.kind == ReplyEvent::Kind::text ? event.text : "";
  }
  CHECK(text == "bc<tool_call>");
}

TEST_CASE("the markup of an answer is dropped") {
  const turn::TurnRules rules{.reasoning = reasoning_syntax("<|channel|>analysis<|message|>")};
  const auto found =
      read_turn("gpt-oss",
                "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>commentary<|"
                "message|>Wait.<|end|>"
                "<|start|>assistant to=functions.none<|channel|>commentary json<|message|>{}",
                varied_tools(), rules, Tags::control);
  CHECK(found.value().reasoning == "Hm");
  CHECK(found.value().text == "Wait.");
  CHECK(found.value().tool_calls.size() == 1);
  CHECK(read_turn("gpt-oss", "<|channel|>final<|message|>Yes", varied_tools(), rules, Tags::control)
            .value()
            .text == "Yes");
}

}  // namespace
}  // namespace drywood::test
