// Calls and reasoning through `Engine` and `Chat`.
#include <set>

#include "drywood/chat.hpp"
#include "request/fields.hpp"
#include "tools/model.hpp"

namespace drywood::test {
namespace {

TEST_CASE("a reply has its reasoning, its text and its calls apart") {
  Engine engine = scripted_engine("Dark. stop\n</think>\n\nOn it.\n" + lamp_call("hall") + '\n' +
                                  lamp_call("attic") + "<|im_end|>");
  std::string streamed;
  std::size_t ends = 0;
  Reply reply =
      engine.submit(lamp_request({.stop = {"stop", "hall"},
                                  .on_text = [&](std::string_view text) { streamed += text; },
                                  .on_event =
                                      [&](const ReplyEvent& event) {
                                        ends +=
                                            event.kind == ReplyEvent::Kind::tool_call_end ? 1 : 0;
                                      }}));
  const Completion& done = reply.wait();
  unwrap(done.status);
  CHECK(done.finish == Finish::stop);
  CHECK(done.reasoning == "Dark. stop");
  CHECK(done.reasoning_tokens == done.reasoning.size());
  CHECK(done.text == "On it.");
  CHECK(streamed == done.text);
  REQUIRE(done.tool_calls.size() == 2);
  CHECK(ends == 2);
  CHECK(done.tool_calls[1].arguments == R"({"on": true, "room": "attic"})");
  CHECK(done.tool_calls[0].id != done.tool_calls[1].id);
  require_same_turn(from_events(reply), done);
}

TEST_CASE("a stop string ends the answer, and a call that is cut short is left out") {
  const Completion stopped = scripted_engine("a</think>one. two" + lamp_call("hall"))
                                 .submit(lamp_request({.stop = {"."}}))
                                 .wait();
  CHECK(stopped.text == "one");
  CHECK(stopped.stop_string == ".");
  CHECK(stopped.tool_calls.empty());

  const std::string script = "</think>" + lamp_call("hall") + '\n' + lamp_call("attic");
  const Completion cut =
      scripted_engine(script).submit(lamp_request({.max_tokens = script.size() - 20})).wait();
  CHECK(cut.finish == Finish::length);
  CHECK(cut.text.empty());
  CHECK(cut.tool_calls.size() == 1);
}

TEST_CASE("a least length does not force a second call") {
  const std::string script = "</think>" + lamp_call("hall") + "<|im_end|>";
  const Completion done = scripted_engine(script).submit(lamp_request({.min_tokens = 300})).wait();
  CHECK(done.tokens.size() == script.find("<|im_end|>"));
}

TEST_CASE("reasoning is never constrained, has a budget, and can be switched off") {
  Engine engine = unwrap(Engine::create(tool_model(), {.threads = 1}));
  Request request{.messages = {{"user", "Well?"}}, .options = sampled(60)};
  request.options.reasoning_budget = 12;
  const Completion free = engine.submit(request).wait();
  request.options.constraint = Constraint::choice({"yes", "no"});
  const Completion held = engine.submit(request).wait();
  CHECK_FALSE(free.reasoning.empty());
  CHECK(held.reasoning == free.reasoning);
  CHECK(unwrap(tool_model().tokenizer().decode(std::span(held.tokens).subspan(12)))
            .starts_with("\n</think>"));
  CHECK(held.finish == Finish::stop);
  CHECK((held.text == "yes" || held.text == "no"));

  request.options.reasoning_budget = 0;
  const Completion off = engine.submit(request).wait();
  CHECK(off.reasoning.empty());
  CHECK(off.tokens.size() == off.text.size());
  request.options.reasoning_budget.reset();
  request.render.reasoning_effort = "none";
  CHECK(engine.submit(request).wait().tokens == off.tokens);
}

TEST_CASE("calls are the same alone, batched, merged, drafted and audited") {
  const auto request = [](std::uint64_t seed) {
    return lamp_request({.max_tokens = 400,
                         .sampling = {.temperature = 1.0F, .seed = seed},
                         .tool_choice = ToolChoice::required,
                         .reasoning_budget = seed * 3});
  };
  Engine plain = unwrap(
      Engine::create(tool_model(), {.threads = 1, .prefix_cache = false, .speculate = false}));
  Engine busy = unwrap(Engine::create(
      tool_model(),
      {.threads = 1, .max_running = 3, .own_thread = false, .health = {.checks = Checks::strict}}));
  std::vector<Reply> replies;
  for (std::uint64_t i = 0; i < 8; ++i) replies.push_back(busy.submit(request(i / 2)));
  for (std::uint64_t i = 0; i < replies.size(); ++i) {
    const Completion alone = plain.submit(request(i / 2)).wait();
    REQUIRE_FALSE(alone.tool_calls.empty());
    require_same(replies[i].wait(), alone);
    require_same_turn(replies[i].wait(), alone);
  }
  CHECK(busy.stats().merged == 4);
}

TEST_CASE("a tool loop of five turns computes each token once, and can be saved") {
  std::string script;
  for (int turn = 0; turn < 5; ++turn)
    script += "Again.\n</think>\n\n" + lamp_call(turn % 2 == 0 ? "hall" : "attic") + "<|im_end|>";
  // A scripted token comes with each pass, so no prompt may take two.
  Engine engine = unwrap(Engine::create(tool_model(), {.backend = scripted(script),
                                                       .chunk = 512,
                                                       .step_target = Milliseconds(1e6),
                                                       .speculate = false,
                                                       .health = {.audit_share = 0}}));
  Chat chat(engine, {.tools = {lamp_tool()}});
  require_error(chat.send_tool_results({"early"}).wait().status, ErrorCode::invalid_argument,
                "0 tool calls");
  Completion last = chat.send("Light!").wait();
  std::set<std::string> ids{last.tool_calls.at(0).id};
  for (int turn = 1; turn < 5; ++turn) {
    const Completion next = chat.send_tool_results({"lit"}).wait();
    CHECK(next.cached_tokens == last.prompt_tokens + last.tokens.size());
    ids.insert(next.tool_calls.at(0).id);
    last = next;
  }
  CHECK(ids.size() == 5);
  require_error(chat.send_tool_results({"a", "b"}).wait().status, ErrorCode::invalid_argument,
                "found 2");

  Engine other = unwrap(Engine::create(tool_model(), {.threads = 1}));
  for (const auto& snapshot : {unwrap(chat.save_history()), unwrap(chat.save())}) {
    Chat restored = unwrap(Chat::restore(other, snapshot));
    CHECK(merge_key({.messages = unwrap(restored.history())}) ==
          merge_key({.messages = unwrap(chat.history())}));
    const Completion next = restored
                                .send_tool_results({"lit"}, {.tool_choice = ToolChoice::required,
                                                             .parallel_tool_calls = false,
                                                             .reasoning_budget = 0})
                                .wait();
    CHECK(next.tool_calls.size() == 1);
  }
}

TEST_CASE("a reply that was cut in its reasoning goes on there") {
  Engine engine = scripted_engine("Let me see\n</think>\n\nYes<|im_end|>");
  Chat chat(engine);
  const Completion first = chat.send("Well?", {.max_tokens = 5}).wait();
  const Completion rest = chat.continue_reply().wait();
  CHECK(rest.prompt_tokens == first.prompt_tokens + 5);
  const Message answer = unwrap(chat.history()).back();
  CHECK(answer.reasoning == "Let me see");
  CHECK(answer.content == "Yes");
}

TEST_CASE("tools that cannot be used are refused by name") {
  Engine engine = unwrap(Engine::create(tool_model(), {.threads = 1}));
  const auto refusal = [&](std::vector<Tool> tools, GenerateOptions options = {}) {
    return engine
        .submit({.messages = {{"user", "Hi"}},
                 .options = std::move(options),
                 .tools = std::move(tools)})
        .wait()
        .status;
  };
  constexpr ErrorCode invalid = ErrorCode::invalid_argument;
  require_error(refusal({{"a b", ""}}), invalid, "\"a b\"");
  require_error(refusal({{"f", ""}, {"f", ""}}), invalid, "two are called");
  require_error(refusal({{"f", "", "{"}}), invalid, "the parameters of \"f\"");
  require_error(refusal({{"f", "", R"({"type": "string"})"}}), invalid, "allow no object");
  require_error(refusal({{"f", "", R"({"properties": {"a": {"$ref": "other.json"}}})"}}),
                ErrorCode::unsupported, "/properties/a");
  require_error(refusal({}, {.tool_choice = ToolChoice::required}), invalid, "no tools");
  require_error(refusal({{"f", ""}}, {.allowed_tools = {"g"}}), invalid, "\"g\"");
  require_error(refusal(std::vector<Tool>(max_tools + 1, {"f", ""})), ErrorCode::limit_exceeded,
                "1024");
  require_error(engine.submit({.prompt = "Hi", .tools = {{"f", ""}}}).wait().status, invalid,
                "messages");
}

}  // namespace
}  // namespace drywood::test
