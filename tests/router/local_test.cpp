#include <algorithm>
#include <cmath>
#include <fstream>

#include "drywood/runner.hpp"
#include "engine/fixture.hpp"
#include "router/mock.hpp"
#include "support/board.hpp"
#include "support/files.hpp"

namespace drywood::test {
namespace {

constexpr std::size_t page_budget = 1 << 20;
const EngineOptions lean{.threads = 1, .kv_memory = page_budget};

// An engine whose backend fails from a given step on.
Engine mortal_engine(int steps) {
  const auto backend = std::make_shared<HookedBackend>();
  backend->before_step = [steps]() mutable -> Status {
    if (steps-- > 0) return {};
    return Error{ErrorCode::internal, "the board lost power"};
  };
  return make_engine({.backend = backend});
}

Router router_over(const std::vector<Engine>& engines) {
  RouterOptions options;
  for (const Engine& engine : engines) {
    options.endpoints.push_back({.model = "m", .engine = engine});
  }
  return unwrap(Router::create(options));
}

// Models "a", "b" and "c", with memory for `resident` of them.
Router lazy_router(std::size_t resident, const std::function<Result<Engine>()>& load) {
  const std::size_t bytes = unwrap(Engine::memory_need(shared_model(), lean)).total;
  RouterOptions options{.memory = resident * bytes + 1};
  for (const char* name : {"a", "b", "c"}) {
    options.endpoints.push_back({.model = name, .load = load});
  }
  return unwrap(Router::create(options));
}

Result<Engine> load_lean() { return Engine::create(shared_model(), lean); }

std::string loaded_models(const Router& router) {
  std::string names;
  for (const EndpointStatus& endpoint : stats_of(router).endpoints) {
    if (endpoint.state == EndpointState::ready) names += endpoint.model;
  }
  return names;
}

}  // namespace

TEST_CASE("a routed reply is the engine's own") {
  const Request request = ask("Dry wood", sampled(20));
  Router router = router_over({make_engine({.own_thread = GENERATE(true, false)})});
  const Completion found = router.submit(request).wait();
  require_same(found, solo(request));
  REQUIRE(found.seed == 1);
  REQUIRE(found.timings.decode.count() > 0);
  require_error(router.submit({}).wait().status, ErrorCode::invalid_argument, "prompt is empty");
  REQUIRE(stats_of(router).models[0].info.fingerprint == shared_model().info().fingerprint);
}

TEST_CASE("when an engine dies at any step, another gives the rest of the same sampled text") {
  for (int steps = 0; steps < 12; ++steps) {
    Router router = router_over({mortal_engine(steps), make_engine()});
    Request request = ask("Dry wood", sampled(12));
    request.options.sampling.seed.reset();
    const Completion found = router.submit(request).wait();
    request.options.sampling.seed = found.seed;
    require_same(found, solo(request));
    REQUIRE(found.route.endpoint == "m#2");
  }
}

TEST_CASE("an engine with another model, KV type or context does not finish a stream") {
  const Request request = ask("Dry wood", sampled(40));
  const Engine other_model = unwrap(Engine::create(tiny_model({.layers = 1, .seed = 2}), lean));
  Router router =
      router_over({mortal_engine(20), other_model, make_engine({.kv_type = KvType::f16}),
                   make_engine({.context = 64})});
  const Completion found = router.submit(request).wait();
  require_error(found.status, ErrorCode::unavailable, "the board lost power; no replica");
  REQUIRE(found.route.attempts == 1);
  REQUIRE_FALSE(found.text.empty());
  REQUIRE(solo(request).text.starts_with(found.text));
}

TEST_CASE("models load at their first use, and the least recently used goes first") {
  Router router = lazy_router(2, load_lean);
  REQUIRE(loaded_models(router).empty());
  const Request request = ask("Hi", sampled(3));
  const Completion expected = solo(request);
  const std::vector<std::pair<std::string, std::string>> steps = {
      {"a", "a"}, {"b", "ab"}, {"a", "ab"}, {"c", "ac"}, {"b", "bc"}};
  for (const auto& [model, resident] : steps) {
    require_same(router.submit(request, {model}).wait(), expected);
    REQUIRE(loaded_models(router) == resident);
  }
  REQUIRE(stats_of(router).loads == 4);
  REQUIRE(stats_of(router).unloads == 2);
  require_error(lazy_router(0, load_lean).submit(request).wait().status, ErrorCode::out_of_memory,
                "the router's memory is 1;");
}

TEST_CASE("requests for more models than fit are all answered, within the budget") {
  Router router = lazy_router(1, load_lean);
  std::vector<Reply> replies;
  for (std::uint64_t i = 0; i < 18; ++i) {
    replies.push_back(router.submit(ask("Hi", sampled(8, i)), {std::string(1, "abc"[i % 3])}));
    if (i % 5 == 0) replies.back().cancel();
  }
  for (std::uint64_t i = 0; i < replies.size(); ++i) {
    if (i % 5 != 0) require_same(replies[i].wait(), solo(ask("Hi", sampled(8, i))));
    const RouterStats stats = stats_of(router);
    REQUIRE(stats.loads <= stats.unloads + 1);
  }
}

TEST_CASE("a slow load holds up neither statistics nor a cancel, and serves all who wait") {
  Gate gate;
  Router router = lazy_router(1, [&] {
    gate.pass();
    return load_lean();
  });
  Reply first = router.submit(ask("Hi", sampled(3, 1)));
  Reply second = router.submit(ask("Hi", sampled(3, 2)));
  eventually([&] { return stats_of(router).endpoints[0].in_flight == 2; });
  first.cancel();
  const Finish finish = first.wait().finish;
  gate.open();
  REQUIRE(finish == Finish::cancelled);
  unwrap(second.wait().status);
  REQUIRE(stats_of(router).loads == 1);
}

TEST_CASE("a model stays when nobody waits any more for the one that would replace it") {
  Gate gate;
  std::atomic<bool> held = false;
  Router router = lazy_router(1, [&] {
    const auto backend = std::make_shared<HookedBackend>();
    backend->before_step = [&]() -> Status {
      held = true;
      gate.pass();
      return {};
    };
    return Engine::create(shared_model(), {.backend = backend, .kv_memory = page_budget});
  });
  Reply running = router.submit(ask("Hi", sampled(3, 1)), {"a"});
  eventually([&] { return held.load(); });
  Reply other = router.submit(ask("Hi", sampled(3, 2)), {"b"});
  eventually([&] { return loaded_models(router).empty(); });
  other.cancel();
  eventually([&] { return loaded_models(router) == "a"; });
  gate.open();
  unwrap(running.wait().status);
  unwrap(router.submit(ask("Hi", sampled(3, 3)), {"a"}).wait().status);
  REQUIRE(stats_of(router).unloads == 0);
}

TEST_CASE("a model that was tried is described while unloaded, or refused if it cannot fit") {
  RouterOptions options{.endpoints = {{.model = "m", .load = load_lean}}, .try_loading = true};
  const RouterStats stats = stats_of(unwrap(Router::create(options)));
  REQUIRE(stats.endpoints[0].state == EndpointState::unloaded);
  REQUIRE(stats.models[0].info.fingerprint == shared_model().info().fingerprint);
  options.memory = page_budget;
  require_error(Router::create(options), ErrorCode::out_of_memory, "the router's memory is");
}

TEST_CASE("an endpoint's context reaches a LongRoPE model") {
  const TempDir folder;
  write_tiny_model(folder / "long", tiny_variant("phi4"));
  const EngineOptions longer{.threads = 1, .context = 600};
  const Router router = unwrap(Router::create(
      {.endpoints = {{.model = "m", .path = folder / "long", .engine_options = longer}},
       .try_loading = true}));
  CHECK(stats_of(router).models[0].info.context == 600);
}

TEST_CASE("a cache's size in tokens allows for the several pages that windows take") {
  const Model model = tiny_model(tiny_variant(GENERATE("plain", "gemma3")));
  Engine engine = unwrap(Engine::create(model, lean));
  KvCache cache = unwrap(KvCache::create(model, {.memory = page_budget}));
  Sequence sequence = unwrap(cache.sequence());
  const std::vector<Token> token{1};
  const ForwardItem item{&sequence, token, 0};
  unwrap(unwrap(Runner::create(model)).forward({&item, 1}, {}));
  const KvCacheInfo info = cache.info();
  CHECK(stats_of(router_over({engine})).models[0].info.cache_tokens ==
        info.pages / info.used_pages * info.page_tokens);
}

TEST_CASE("a model that cannot be opened fails its requests until it can") {
  const TempDir folder;
  Router router =
      unwrap(Router::create({{{.model = "m", .path = folder / "late", .engine_options = lean}}}));
  require_error(router.submit(ask("Hi", sampled(2))).wait().status, ErrorCode::unavailable, "late");
  write_tiny_model(folder / "late", {.layers = 1});
  REQUIRE(router.submit(ask("Hi", sampled(2))).wait().tokens.size() == 2);
}

TEST_CASE("chats that a model's template cannot render do not pause it") {
  const TempDir folder;
  write_tiny_model(folder / "raw", {.layers = 1});
  const char* config = GENERATE("{}", R"({"chat_template":"{% for"})",
                                R"({"chat_template":"{{ messages.a.b.c() }}"})");
  std::ofstream(folder / "raw" / "tokenizer_config.json") << config;
  const Engine raw = unwrap(Engine::create(unwrap(Model::open(folder / "raw")), lean));
  const Request chat{.messages = {{"user", "Hi"}}, .options = sampled(2)};
  const Status own = Engine(raw).submit(chat).wait().status;
  REQUIRE_FALSE(own);

  Router router = router_over({raw});
  for (int i = 0; i < 4; ++i) {
    require_error(router.submit(chat).wait().status, own.error().code, own.error().message);
  }
  REQUIRE(stats_of(router).endpoints[0].failures == 0);
  unwrap(router.submit(ask("Hi", sampled(2))).wait().status);
}

TEST_CASE("a local engine that is hot, or rests, is passed over") {
  const TempDir board;
  set_temperature(board.path(), 50);
  HealthOptions strained{.sensors = board.path()};
  double heat = 0;
  SECTION("temperature") {
    set_temperature(board.path(), 75);
    heat = 0.75;
  }
  SECTION("duty") {
    strained.duty = 0.8;
    heat = 0.25;
  }
  const Engine hot = make_engine({.threads = 1, .health = strained});
  REQUIRE(std::abs(stats_of(router_over({hot})).models[0].info.heat - heat) < 1e-9);
  // Among equals the first would get it.
  const Engine cool = make_engine({.threads = 1, .health = {.sensors = ""}});
  Router router = router_over({hot, cool});
  const Completion reply = router.submit({.prompt = "Dry", .options = {.max_tokens = 1}}).wait();
  REQUIRE(reply.route.endpoint == "m#2");
}

}  // namespace drywood::test
