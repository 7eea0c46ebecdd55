// Calls and reasoning through a `Router`.
#include "router/mock.hpp"
#include "tools/model.hpp"

namespace drywood::test {
namespace {

const ToolCall good_call{"call_1", "lamp", R"({"on": true, "room": "hall"})"};

std::shared_ptr<Mock> calling(const std::vector<ToolCall>& calls) {
  return std::make_shared<Mock>([=](const Request&) {
    return Completion{
        .finish = Finish::stop, .text = "So.", .reasoning = "Dark.", .tool_calls = calls};
  });
}

TEST_CASE("a router passes on an engine's reasoning and calls") {
  Engine engine = unwrap(Engine::create(tool_model(), {.threads = 1}));
  Router router = unwrap(Router::create({.endpoints = {{.model = "m", .engine = engine}}}));
  const Request request = lamp_request({.max_tokens = 300,
                                        .sampling = {.temperature = 1.0F, .seed = 1},
                                        .tool_choice = ToolChoice::required,
                                        .reasoning_budget = 9});
  const Completion expected = engine.submit(request).wait();
  REQUIRE_FALSE(expected.tool_calls.empty());
  for (const bool stream : {true, false}) {
    Reply reply = router.submit(request, {.stream = stream});
    require_same_turn(reply.wait(), expected);
    require_same_turn(from_events(reply), expected);
    CHECK(reply.wait().reasoning_tokens == expected.reasoning_tokens);
  }
}

TEST_CASE("a replica takes over in the middle of a call") {
  const auto broken = std::make_shared<Mock>([](const Request& request) {
    using Kind = ReplyEvent::Kind;
    request.options.on_event({Kind::reasoning, "Dark."});
    request.options.on_event({.kind = Kind::tool_call, .call_id = "call_1", .tool_name = "lamp"});
    request.options.on_event({Kind::tool_arguments, R"({"on": t)"});
    return failure(ErrorCode::unavailable);
  });
  Router router = router_of({broken, calling({good_call})});
  Reply reply = router.submit(lamp_request());
  unwrap(reply.wait().status);
  CHECK(reply.wait().tool_calls == std::vector{good_call});
  require_same_turn(from_events(reply), reply.wait());

  Router differing =
      router_of({broken, calling({{"call_1", "lamp", R"({"on": false, "room": "hall"})"}})});
  const Completion failed = differing.submit(lamp_request()).wait();
  require_error(failed.status, ErrorCode::unavailable, "no replica");
  CHECK(failed.tool_calls.empty());
}

TEST_CASE("a remote endpoint's calls are checked") {
  const auto refused = [](const std::vector<ToolCall>& calls, const GenerateOptions& options,
                          const char* words) {
    Router router = router_of({calling(calls)});
    const Completion done = router.submit(lamp_request(options)).wait();
    require_error(done.status, ErrorCode::unavailable, words);
    CHECK(done.tool_calls.empty());
  };
  refused({{"1", "lamp", R"({"on": 1, "room": "hall"})"}}, {}, "schema");
  refused({{"1", "lamp", "{"}}, {}, "schema");
  refused({{"1", "axe", "{}"}}, {}, "\"axe\"");
  refused({good_call}, {.tool_choice = ToolChoice::none}, "does not allow");
  refused({good_call, good_call}, {.parallel_tool_calls = false}, "does not allow");
  refused({}, {.tool_choice = ToolChoice::required}, "no tool call");
}

}  // namespace
}  // namespace drywood::test
