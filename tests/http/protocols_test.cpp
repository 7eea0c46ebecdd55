#include <cmath>
#include <map>

#include "protocols/completion_reader.hpp"
#include "protocols/errors.hpp"
#include "protocols/requests.hpp"
#include "protocols/upstream_request.hpp"
#include "request/fields.hpp"
#include "support/test.hpp"

namespace drywood::openai {
namespace {

// Each of these gives a field a valid value other than its default.
template <class T>
requires std::is_arithmetic_v<T>
void change(T& value) { value = std::is_floating_point_v<T> ? static_cast<T>(0.3) : T{7}; }
void change(bool& value) { value = !value; }
void change(std::string& text) { text = R"({"z": 1.0, "é\n": [18446744073709551615]})"; }
void change(Message& message) { message = {"assistant", "Oak", "Dry?", {{"a", "f", "{ }"}}, "b"}; }
void change(Adapter& /*adapter*/) {}
void change(ToolChoice& choice) { choice = ToolChoice::required; }
void change(std::vector<Tool>& tools) { tools.emplace_back("g", "Fells", R"({"type": "object"})"); }
void change(Constraint& constraint) { constraint = Constraint::json_schema("{\"const\":1.10}"); }
void change(LogitBias& entry) { entry = {5, -100}; }
void change(Milliseconds& time) { time = Milliseconds(2.5); }
void change(std::chrono::system_clock::time_point& time) { time += std::chrono::hours(1); }
template <class T>
void change(std::optional<T>& value) {
  change(value.emplace());
}
template <class T>
void change(std::vector<T>& values) {
  change(values.emplace_back());
}

Request through_a_server(const Request& sent) {
  const Json body =
      parse_strict_json(write_request(sent, {.id = "m", .dialect = Dialect::drywood}), "body");
  CompletionRequest received{.response = {.api = sent.messages.empty() ? Api::text : Api::chat}};
  read_request(JsonField::of_message(body, "body"), received);
  return received.request;
}

TEST_CASE("every field of a request survives the way to a drywood server") {
  std::map<std::string_view, FieldScope> scopes;
  const Request any;
  for_each_request_field(any, [&](const RequestField& field, const auto& /*value*/) {
    scopes[field.name] = field.scope;
  });
  REQUIRE(scopes.erase("tenant") == 1);   // It travels in a header.
  REQUIRE(scopes.erase("adapter") == 1);  // It cannot travel.
  for (const auto& entry : scopes) {
    INFO(std::string(entry.first));
    Request sent;
    if (entry.second != FieldScope::text && entry.first != "tokens")
      sent.messages = {{"user", "Hi"}};
    for_each_request_field(sent, [&](const RequestField& field, auto& value) {
      if (field.name == entry.first) change(value);
    });
    if (entry.first == "tool_choice" || entry.first == "allowed_tools") change(sent.tools);
    if (entry.first == "allowed_tools") sent.options.allowed_tools = {"g"};
    if (entry.first == "dry_base") sent.options.sampling.dry_base = 2.5F;  // It is at least 1.
    const Request received = through_a_server(sent);
    sent.options.logprobs = true;  // A drywood server is always asked for them.
    CHECK(merge_key(received) == merge_key(sent));
    CHECK(received.options.priority == sent.options.priority);
    CHECK(received.options.tenant_priority == sent.options.tenant_priority);
    CHECK((received.options.deadline == sent.options.deadline));
  }
}

TEST_CASE("counts beyond a server's range are sent as the largest that it takes") {
  const GenerateOptions options =
      through_a_server({.prompt = "Oak",
                        .options = {.max_tokens = SIZE_MAX,
                                    .sampling = {.top_k = SIZE_MAX, .seed = UINT64_MAX}}})
          .options;
  CHECK(options.max_tokens.value_or(0) == max_token_count);
  CHECK(options.sampling.top_k.value_or(0) == max_token_count);
  CHECK(options.sampling.seed.value_or(0) == UINT64_MAX);
}

TEST_CASE("every kind of constraint, and a ban, survive the way to a drywood server") {
  for (const Constraint& constraint : {Constraint::choice({"a", "b"}), Constraint::regex("a+"),
                                       Constraint::grammar("root ::= [a]")}) {
    const Request sent{
        .prompt = "Oak",
        .options = {
            .logprobs = true, .constraint = constraint, .logit_bias = {{4, -INFINITY}, {4, 1e6F}}}};
    CHECK(merge_key(through_a_server(sent)) == merge_key(sent));
  }
}

TEST_CASE("other servers get only what they enforce") {
  const auto body = [](Dialect dialect, const GenerateOptions& options) {
    return write_request({.messages = {{"user", "Hi"}}, .options = options}, {"m", dialect});
  };
  const auto sends = [&](Dialect dialect, const GenerateOptions& options, std::string_view text) {
    return body(dialect, options).find(text) != std::string::npos;
  };
  const auto refuses = [&](Dialect dialect, const GenerateOptions& options, const char* name) {
    test::require_error(guard([&] { return body(dialect, options); }), ErrorCode::unsupported,
                        name);
  };
  const GenerateOptions schema{.constraint = Constraint::json_schema(R"({"const":null})")};
  const GenerateOptions grammar{.stop = {"a"}, .constraint = Constraint::grammar("root ::= [a]")};
  CHECK(sends(Dialect::openai, schema, R"("strict": true, "schema": {"const": null})"));
  CHECK(sends(Dialect::llama_cpp, grammar, R"("grammar": "root ::= [a]")"));
  CHECK(!sends(Dialect::llama_cpp, grammar, "stop"));
  refuses(Dialect::llama_cpp, schema, "json_schema");
  refuses(Dialect::vllm, grammar, "grammar");

  const GenerateOptions ban{.logit_bias = {{4, -INFINITY}}};
  CHECK(sends(Dialect::openai, ban, R"({"4": -100.0})"));
  CHECK(sends(Dialect::llama_cpp, ban, "[[4, false]]"));
  refuses(Dialect::openai, {.logit_bias = {{4, 60}, {4, 60}}}, "logit_bias");
  refuses(Dialect::vllm, {.sampling = {.dry_multiplier = 1.0F}}, "dry_multiplier");
  refuses(Dialect::vllm, {.top_logprobs = 2}, "top_logprobs");
  refuses(Dialect::drywood, {.process_logits = [](std::span<float>, std::span<const Token>) {}},
          "process_logits");
  const GenerateOptions neutral{
      .sampling = {.seed = 1U, .presence_penalty = 0.0F, .dry_multiplier = 0.0F, .dry_base = 2.0F}};
  CHECK(!sends(Dialect::openai, neutral, "penalty"));
  CHECK(!sends(Dialect::openai, neutral, "dry_"));
}

TEST_CASE("other servers get tools and reasoning as they know them") {
  const Request request{.messages = {{"user", "Hi"}},
                        .options = {.tool_choice = ToolChoice::required,
                                    .allowed_tools = {"g"},
                                    .reasoning_budget = 0},
                        .tools = {{"f", ""}, {"g", ""}}};
  const Json llama = parse_json(write_request(request, {"m", Dialect::llama_cpp}), "body");
  CHECK(
      llama.find("tools")->dump() ==
      R"([{"type":"function","function":{"name":"g","description":"","parameters":{"type":"object","properties":{}}}}])");
  CHECK(llama.find("parallel_tool_calls")->dump() == "true");
  CHECK(llama.find("chat_template_kwargs")->find("enable_thinking")->dump() == "false");
  const Json other = parse_json(write_request(request, {"m", Dialect::openai}), "body");
  CHECK(other.find("reasoning_effort")->dump() == R"("none")");
  CHECK(other.find("chat_template_kwargs") == nullptr);
}

TEST_CASE("calls are read however a server divides and numbers them") {
  const auto read = [](const std::vector<const char*>& deltas, const char* finish) {
    const Request request;
    CompletionReader reader(request);
    for (const char* delta : deltas) {
      reader.read(parse_json(
          format_text(R"({{"choices": [{{"delta": {{"tool_calls": [{}]}}}}]}})", delta), "chunk"));
    }
    reader.read(parse_json(
        format_text(R"({{"choices": [{{"delta": {{}}, "finish_reason": "{}"}}]}})", finish),
        "chunk"));
    return reader.end({}).tool_calls;
  };
  const std::vector<ToolCall> expected{{"a", "fell", R"({"n": 1})"}, {"b", "dry", "{}"}};
  CHECK(read({R"({"index": 0, "id": "a", "function": {"name": "fe"}})",
              R"({"index": 0, "function": {"name": "ll", "arguments": "{\"n\""}})",
              R"({"index": 0, "function": {"arguments": ": 1}"}})",
              R"({"index": 1, "id": "b", "function": {"name": "dry", "arguments": ""}})"},
             "tool_calls") == expected);
  CHECK(read({R"({"index": 0, "id": "a", "function": {"name": "fell", "arguments": {"n": 1}}})",
              R"({"index": 0, "id": "b", "function": {"name": "dry", "arguments": "{}"}})"},
             "length") == expected);
  CHECK(read({R"({"id": "a", "function": {"name": "fell", "arguments": "{\"n"}})"}, "length")
            .empty());
}

TEST_CASE("an error keeps its code on the way to a gateway") {
  for (const ErrorCode code :
       {ErrorCode::invalid_argument, ErrorCode::unsupported, ErrorCode::limit_exceeded,
        ErrorCode::out_of_memory, ErrorCode::context_full, ErrorCode::busy,
        ErrorCode::deadline_exceeded, ErrorCode::unavailable, ErrorCode::internal}) {
    const ApiError sent = ApiError::from({code, "Wet wood"});
    CHECK(read_error(sent.status(), sent.json(), std::identity()).error.code == code);
  }
}

TEST_CASE("strict JSON is written as Python writes it, and holds only valid text and numbers") {
  const Json json =
      Json().add("a", std::vector{1.0, 0.5, never}).add("b", "\n\x01\xFF").add("c", -2);
  CHECK(json.dump_strict() ==
        "{\"a\": [1.0, 0.5, null], \"b\": \"\\n\\u0001\xEF\xBF\xBD\", \"c\": -2}");
  test::require_error(guard([] { return parse_strict_json("[NaN]", "x"); }), ErrorCode::corrupt,
                      "not JSON");
}

}  // namespace
}  // namespace drywood::openai
