#include <cmath>
#include <optional>

#include "router/mock.hpp"
#include "support/random.hpp"

namespace drywood::test {

TEST_CASE("a router refuses options that cannot be right") {
  const EndpointOptions good{.model = "m", .remote = saying("")};
  const auto refuses = [](const RouterOptions& options, std::string_view words) {
    require_error(Router::create(options), ErrorCode::invalid_argument, words);
  };
  refuses({}, "endpoints: expected at least 1");
  refuses({{good, {.remote = good.remote}}}, "endpoints[1].model");
  refuses({{{.model = "m"}}}, "exactly one of engine, path, load and remote, found 0");
  refuses({{{.model = "m", .path = "m.dw", .remote = good.remote}}}, "found 2");
  refuses({{good, {.model = "n", .name = "m", .remote = good.remote}}}, "two endpoints are named");
  refuses({.endpoints = {good}, .escalated_share = NAN}, "escalated_share");
  refuses({.endpoints = {good}, .max_requests = 0}, "max_requests");
  refuses({.endpoints = {good}, .probe_interval = {}}, "probe_interval");
  require_error(Router::create({{good}, "tiny"}), ErrorCode::not_found, "tiny");

  Router router = router_of({good.remote});
  require_error(router.submit({"a", {}, {}, {.sampling = {.top_p = 2.0F}}}).wait().status,
                ErrorCode::invalid_argument, "top_p");
  require_error(router.submit({"a", {}, {}, {.deadline = Milliseconds(NAN)}}).wait().status,
                ErrorCode::invalid_argument, "NaN");
}

TEST_CASE("equal requests are sent once, and go on until the last caller has left") {
  Gate gate;
  const auto endpoint = gated(gate);
  Router router = router_of({endpoint});
  Reply first = router.submit(greedy());
  REQUIRE(std::string(first.next()) == "first");
  REQUIRE(first.route().endpoint == "m");
  Reply late = router.submit(greedy());
  REQUIRE(std::string(late.poll()) == "first");
  Request hurried = greedy();
  hurried.options.deadline = Milliseconds(5);
  require_error(router.submit(hurried).wait().status, ErrorCode::deadline_exceeded, "deadline");
  first.cancel();
  REQUIRE(first.wait().finish == Finish::cancelled);
  gate.open();
  REQUIRE(late.wait().text == "first second");
  REQUIRE(late.wait().route.merged);
  REQUIRE(late.wait().cached_tokens == 7);
  REQUIRE(endpoint->calls == 1);
  REQUIRE_FALSE(router.submit(greedy()).wait().route.merged);
}

TEST_CASE("requests that differ, or that are left to chance, are not merged") {
  using Change = void (*)(Request&);
  const std::vector<Change> changes = {
      [](Request&) {},
      [](Request& r) { r.options.tenant = "t"; },
      [](Request& r) { r.messages[0].content += "!"; },
      [](Request& r) {
        r.messages[0] = {"userH", "i"};
      },
      [](Request& r) { r.render.variables = "{}"; },
      [](Request& r) { r.render.add_generation_prompt = false; },
      [](Request& r) { r.render.now.emplace(); },
      [](Request& r) { r.options.max_tokens = 5; },
      [](Request& r) { r.options.stop = {"x"}; },
      [](Request& r) { r.options.stop_tokens = {1}; },
      [](Request& r) { r.options.ignore_eos = true; },
      [](Request& r) { r.options.logprobs = true; },
      [](Request& r) { r.options.stop_on_repetition = false; },
      [](Request& r) { r.options.tenant_priority = 1; },
      [](Request& r) { r.options.priority = 1; },
      [](Request& r) { r.options.sampling.seed = 2; },
      [](Request& r) { r.options.sampling.temperature = 2.0F; },
      [](Request& r) { r.options.sampling.top_k = 2; },
      [](Request& r) { r.options.sampling.top_p = 0.5F; },
      [](Request& r) { r.options.sampling.min_p = 0.5F; },
      [](Request& r) { r.options.sampling.repetition_penalty = 2.0F; },
      [](Request& r) { r.options.sampling.seed.reset(); },
  };
  Gate gate;
  Router router = router_of({gated(gate)});
  std::vector<Reply> replies;
  for (const bool again : {false, true}) {
    for (const Change change : changes) {
      Request request{.messages = {{"user", "Hi"}}, .options = {.sampling = {.seed = 1}}};
      change(request);
      replies.push_back(router.submit(request));
      REQUIRE(replies.back().route().merged == (again && request.options.sampling.seed));
    }
  }
  Router apart = router_of({gated(gate)}, {.merge_requests = false});
  replies.push_back(apart.submit(greedy()));
  REQUIRE_FALSE(apart.submit(greedy()).route().merged);
}

TEST_CASE("every way of leaving ends the reply and reaches the endpoint") {
  Gate gate;
  Router router = router_of({gated(gate)}, {.max_requests = 1});
  const auto in_flight = [&] { return stats_of(router).endpoints[0].in_flight; };
  std::stop_source stop;
  Request request = greedy();
  request.options.cancel = stop.get_token();
  std::optional<Reply> reply = router.submit(request);
  REQUIRE(std::string(reply->next()) == "first");
  REQUIRE(in_flight() == 1);
  require_error(router.submit(greedy("b")).wait().status, ErrorCode::busy, "max_requests");
  SECTION("a stop token") {
    stop.request_stop();
    REQUIRE(reply->wait().text == "first");
    REQUIRE(router.submit(request).wait().finish == Finish::cancelled);
  }
  SECTION("destroying the reply") { reply.reset(); }
  SECTION("destroying the router") {
    router = router_of({saying("")});
    REQUIRE(reply->wait().finish == Finish::cancelled);
  }
  eventually([&] { return in_flight() == 0; });
  REQUIRE(stats_of(router).endpoints[0].failures == 0);
  REQUIRE(stats_of(router).finished == stats_of(router).submitted);
}

TEST_CASE("a full router takes a place from the tenant that has the most") {
  Gate gate;
  // A reply that has text is never displaced, so this endpoint says nothing before the gate.
  const auto silent = std::make_shared<Mock>([&](const Request& request) {
    return gate.pass(request.options.cancel) ? success("done") : failure(ErrorCode::cancelled);
  });
  Router router = router_of({silent}, {.max_requests = 4, .merge_requests = false});
  const auto submit = [&](const char* tenant, int tenant_priority = 0) {
    return router.submit(
        {.prompt = "Hi", .options = {.tenant = tenant, .tenant_priority = tenant_priority}});
  };
  std::vector<Reply> replies;
  SECTION("one tenant") {
    for (const int priority : {0, 0, 0, 1}) replies.push_back(submit("a", priority));
  }
  SECTION("a group of tenants") {
    for (const char* tenant : {"a/1", "a/2", "a/2", "a/3"}) replies.push_back(submit(tenant));
  }
  replies.push_back(submit("b"));
  require_error(replies[2].wait().status, ErrorCode::busy, "had fewer");
  replies.push_back(submit("b"));
  require_error(submit("b").wait().status, ErrorCode::busy, "max_requests");
  gate.open();
  int answered = 0;
  for (Reply& reply : replies) answered += reply.wait().status ? 1 : 0;
  REQUIRE(answered == 4);
  REQUIRE(replies[4].wait().text == "done");
  REQUIRE(replies[5].wait().text == "done");
}

TEST_CASE("a callback or the host's check may hold the last router") {
  Gate gate;
  std::weak_ptr<Mock> watched;
  auto router = [&] {
    const auto small = gated(gate);
    watched = small;
    return std::make_shared<Router>(
        router_of({saying("large")}, {{{.model = "small", .remote = small}}, "small"}));
  }();
  Request request = greedy();
  RouteOptions route{.request_class = RequestClass::automatic};
  SECTION("callback") {
    request.options.on_done = [router](const Completion&) {};
  }
  SECTION("check") {
    route.accept = [router](const Completion&) { return true; };
  }
  Reply reply = router->submit(std::exchange(request, {}), std::exchange(route, {}));
  router.reset();
  gate.open();
  REQUIRE(reply.wait().text == "first second");
  eventually([&] { return watched.expired(); });
}

TEST_CASE("the timings of a routed reply add up to no more than the caller waited") {
  Router router = router_of({std::make_shared<Mock>([](const Request&) {
    Completion answer = success("text");
    answer.timings = {.io = Milliseconds(-1), .prefill = std::chrono::hours(1)};
    return answer;
  })});
  const auto start = std::chrono::steady_clock::now();
  const Timings found = router.submit(greedy()).wait().timings;
  const Milliseconds waited = std::chrono::steady_clock::now() - start;
  REQUIRE(found.io.count() == 0);
  REQUIRE(found.first_token.count() > 0);
  REQUIRE(found.first_token.count() <= found.prefill.count());
  REQUIRE((found.queue + found.prefill + found.decode).count() <= waited.count());
}

TEST_CASE("many clients that merge and cancel over failing replicas get only true text") {
  std::atomic<unsigned> calls = 0;
  const auto flaky = std::make_shared<Mock>([&](const Request& request) {
    const unsigned cut = ++calls * 7 % 60;
    for (std::size_t i = 0; i < request.prompt.size(); ++i) {
      if (i == cut) return failure(ErrorCode::unavailable);
      request.options.on_text(request.prompt.substr(i, 1));
      std::this_thread::yield();
    }
    return success();
  });
  Router router = router_of({flaky, flaky, flaky}, {.max_failures = 1000});
  std::atomic<int> wrong = 0;
  std::atomic<int> whole = 0;
  const auto client = [&](std::uint64_t seed) {
    Random random(seed);
    for (int i = 0; i < 40; ++i) {
      const std::string prompt = std::to_string(random.below(3)) + " is the prompt";
      Reply reply = router.submit(greedy(prompt));
      if (random.below(4) == 0 && !reply.next().empty()) reply.cancel();
      const Completion& found = reply.wait();
      if (found.status) ++whole;
      if (found.status ? found.text != prompt : !prompt.starts_with(found.text)) ++wrong;
    }
  };
  {
    std::vector<std::jthread> clients;
    for (std::uint64_t seed = 1; seed <= 6; ++seed) clients.emplace_back(client, seed);
  }
  REQUIRE(wrong == 0);
  REQUIRE(whole > 120);
  REQUIRE(stats_of(router).replays > 0);
  REQUIRE(stats_of(router).finished == 240);
}

}  // namespace drywood::test
