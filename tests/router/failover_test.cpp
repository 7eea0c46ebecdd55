#include <stdexcept>

#include "router/mock.hpp"

namespace drywood::test {
namespace {

std::string seeded_text(std::uint64_t seed) {
  return "The seed is " + std::to_string(seed) + ", and this outgrows a small buffer.";
}

// Streams a text that depends on the seed, in pieces of `piece` bytes, and dies after `cut` bytes.
std::shared_ptr<Mock> streaming(std::size_t piece, std::size_t cut = std::string::npos,
                                const EndpointInfo& info = {"print", "settings"}) {
  const auto answer = [=](const Request& request) {
    const std::string text = seeded_text(request.options.sampling.seed.value_or(0)).substr(0, cut);
    for (std::size_t at = 0; at < text.size(); at += piece) {
      request.options.on_text(text.substr(at, piece));
    }
    return cut == std::string::npos ? success(text) : failure(ErrorCode::unavailable);
  };
  return std::make_shared<Mock>(answer, info);
}

}  // namespace

TEST_CASE("a stream that dies at any byte, twice, is finished with no gap or repeat") {
  for (std::size_t cut = 0; cut < 64; ++cut) {
    Router router = router_of({streaming(3, cut), streaming(7, cut * 5 % 64), streaming(5)});
    std::string called;
    Reply reply = router.submit(
        {.prompt = "Hi", .options = {.on_text = [&](std::string_view text) { called += text; }}});
    std::string read;
    for (const std::string_view text : reply) read += text;
    const Completion& found = reply.wait();
    unwrap(found.status);
    REQUIRE(found.seed != 0);
    REQUIRE(found.text == seeded_text(found.seed));
    REQUIRE(read == found.text);
    REQUIRE(called == found.text);
    REQUIRE(found.route.endpoint == "m#3");
    REQUIRE(found.route.attempts == 3);
    REQUIRE(stats_of(router).failovers == 2);
    REQUIRE(stats_of(router).replays == (cut == 0 ? 0 : 2));
  }
}

TEST_CASE("only a replica with the same fingerprint and settings finishes a stream") {
  const auto other_model = streaming(4, std::string::npos, {"other", "settings"});
  const auto other_settings = streaming(4, std::string::npos, {"print", "other"});
  const auto unknown = streaming(4, std::string::npos, {});
  const Completion alone =
      router_of({streaming(4, 9), other_model, other_settings, unknown}).submit(greedy()).wait();
  require_error(alone.status, ErrorCode::unavailable, "\"m\" failed: it broke; no replica with");
  REQUIRE(alone.finish == Finish::error);
  REQUIRE(alone.text == "The seed ");
  require_error(router_of({streaming(4, 9, {}), unknown}).submit(greedy()).wait().status,
                ErrorCode::unavailable, "no replica with the same fingerprint");

  Router router = router_of({streaming(4, 9), other_model, other_settings, unknown, streaming(2)});
  REQUIRE(router.submit(greedy()).wait().text == seeded_text(0));
  REQUIRE(other_model->calls + other_settings->calls + unknown->calls == 0);

  // Before the first text, any will do.
  REQUIRE(router_of({streaming(4, 0), other_model}).submit(greedy()).wait().text == seeded_text(0));
}

TEST_CASE("any replica takes over a request that is not streamed") {
  Router router = router_of({streaming(4, 9, {}), saying("Another text")});
  const Completion found = router.submit(greedy(), {.stream = false}).wait();
  unwrap(found.status);
  REQUIRE(found.text == "Another text");
  REQUIRE(router_of({streaming(4, 9)}).submit(greedy(), {.stream = false}).wait().text.empty());
}

TEST_CASE("a remote reply that breaks its constraint is a failure") {
  const auto [constraint, good, bad] = GENERATE(table<Constraint, std::string, std::string>(
      {{Constraint::json_schema(R"({"required": ["a"]})"), "{\"a\": 1}\n", "{\"b\": 1}"},
       {Constraint::choice({"yes", "no"}), "no", "n"},
       {Constraint::grammar(R"(root ::= "<" root? ">")"), "<<>>", "<>>"}}));
  Request request = greedy();
  request.options.constraint = constraint;
  require_error(router_of({saying(bad)}).submit(request).wait().status, ErrorCode::unavailable,
                "does not satisfy the constraint");
  Router router = router_of({saying(bad), saying(good)});
  const Completion found = router.submit(request, {.stream = false}).wait();
  unwrap(found.status);
  CHECK(found.text == good);
}

TEST_CASE("an internal error counts against a replica only if another answers the request") {
  const auto picky = [] {
    return std::make_shared<Mock>([](const Request& request) {
      return request.prompt == "bad" ? failure(ErrorCode::internal) : success("fine");
    });
  };
  Router router = router_of({picky(), picky()});
  for (int i = 0; i < 5; ++i) {
    require_error(router.submit(greedy("bad")).wait().status, ErrorCode::unavailable, "it broke");
  }
  REQUIRE(router.submit(greedy()).wait().text == "fine");
  REQUIRE(stats_of(router).endpoints[0].failures == 0);

  Router mixed = router_of({failing(ErrorCode::internal), picky()});
  REQUIRE(mixed.submit(greedy()).wait().text == "fine");
  REQUIRE(stats_of(mixed).endpoints[0].failures == 1);
}

TEST_CASE("a replica that replays other text adds none of it") {
  const std::string text = GENERATE("The weed is long enough", "The");
  const Completion found = router_of({streaming(4, 9), saying(text)}).submit(greedy()).wait();
  require_error(found.status, ErrorCode::unavailable, "could finish the reply");
  REQUIRE(found.text == "The seed ");
}

TEST_CASE("a reply that is broken off never passes for a request that was turned away") {
  const ErrorCode code = GENERATE(ErrorCode::busy, ErrorCode::out_of_memory);
  const auto quitter = std::make_shared<Mock>([&](const Request& request) {
    request.options.on_text("The");
    return failure(code);
  });
  const Completion found = router_of({quitter}).submit(greedy()).wait();
  require_error(found.status, ErrorCode::unavailable, "it broke; no replica with");
  REQUIRE(found.text == "The");
}

TEST_CASE("an error's code decides whether another replica is tried, and who is blamed") {
  const auto [code, retried, blamed] = GENERATE(table<ErrorCode, bool, bool>({
      {ErrorCode::invalid_argument, false, false},
      {ErrorCode::busy, true, false},
      {ErrorCode::context_full, true, false},
      {ErrorCode::corrupt, true, true},
      {ErrorCode::cancelled, true, true},
  }));
  Router router = router_of({failing(code), saying("spare")});
  REQUIRE(router.submit(greedy()).wait().text == (retried ? "spare" : ""));
  REQUIRE(stats_of(router).endpoints[0].failures == (blamed ? 1 : 0));
  require_error(router_of({failing(code), failing(ErrorCode::io)}).submit(greedy()).wait().status,
                blamed ? ErrorCode::unavailable : code, "it broke");
}

TEST_CASE("an endpoint that throws has failed, and attempts are limited") {
  const auto thrower = std::make_shared<Mock>(
      [](const Request&) -> Completion { throw std::runtime_error("bang"); });
  const Completion found =
      router_of({thrower, thrower, saying("late")}, {.max_attempts = 2}).submit(greedy()).wait();
  require_error(found.status, ErrorCode::unavailable, "bang");
  REQUIRE(thrower->calls == 2);
}

TEST_CASE("an endpoint that keeps failing is paused, and then tried again") {
  std::atomic<bool> mended = false;
  const auto flaky = std::make_shared<Mock>(
      [&](const Request&) { return mended ? success("back") : failure(ErrorCode::io); });
  Router patient = router_of({flaky}, {.max_failures = 2, .cooldown = std::chrono::hours(1)});
  for (const char* words : {"it broke", "it broke", "failed repeatedly"}) {
    require_error(patient.submit(greedy()).wait().status, ErrorCode::unavailable, words);
  }
  REQUIRE(flaky->calls == 2);
  REQUIRE(stats_of(patient).endpoints[0].state == EndpointState::paused);
  REQUIRE_FALSE(stats_of(patient).models[0].available);

  Router eager = router_of({flaky}, {.max_failures = 1, .cooldown = Milliseconds(5)});
  REQUIRE(eager.submit(greedy()).wait().text.empty());
  mended = true;
  eventually([&] { return eager.submit(greedy()).wait().text == "back"; });
  REQUIRE(stats_of(eager).endpoints[0].state == EndpointState::ready);
}

TEST_CASE("health checks take an endpoint out and bring it back") {
  const auto first = saying("first");
  const auto second = saying("second");
  Router router = router_of({first, second}, {.probe_interval = Milliseconds(2)});
  const auto reaches = [&](std::size_t index, EndpointState state) {
    eventually([&] { return stats_of(router).endpoints[index].state == state; });
  };
  first->down = true;
  reaches(0, EndpointState::down);
  for (int i = 0; i < 5; ++i) REQUIRE(router.submit(greedy()).wait().route.attempts == 1);
  second->down = true;
  reaches(1, EndpointState::down);
  REQUIRE_FALSE(stats_of(router).models[0].available);
  require_error(router.submit(greedy()).wait().status, ErrorCode::unavailable, "no route");
  REQUIRE(first->calls == 0);
  first->down = false;
  reaches(0, EndpointState::ready);
  REQUIRE(router.submit(greedy()).wait().text == "first");
}

TEST_CASE("a model's endpoints are advertised as one") {
  const std::string settings = GENERATE("s", "other");
  const auto replica = [](const EndpointInfo& info) {
    return std::make_shared<Mock>(nullptr, info);
  };
  Router router = router_of({replica({"f", "s", 4096, true, 1, 2, 8, 100, 0.5}),
                             replica({"f", settings, 2048, true, 3, 4, 8, 100, 0.25})});
  eventually([&] { return stats_of(router).models[0].info.running == 4; });
  const EndpointInfo info = stats_of(router).models[0].info;
  REQUIRE(info.fingerprint == (settings == "s" ? "f" : ""));
  REQUIRE(info.context == 2048);
  REQUIRE(info.queued == 6);
  REQUIRE(info.heat == 0.25);
}

}  // namespace drywood::test
