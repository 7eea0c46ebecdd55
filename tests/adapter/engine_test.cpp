// Nothing that an engine keeps or shares crosses from one adapter to another.
#include "adapter/fixture.hpp"
#include "drywood/chat.hpp"
#include "drywood/router.hpp"
#include "engine/fixture.hpp"

namespace drywood::test {
namespace {

struct ThreeVoices {
  Engine engine(EngineOptions options = {}) const {
    options.threads = 1;
    return unwrap(Engine::create(model, options));
  }
  /// It repeats itself, so that the lookup drafter has guesses.
  static Request request(const Adapter& adapter) {
    std::string prompt;
    while (prompt.size() < 100) prompt += "Dry wood burns. ";
    GenerateOptions options = sampled(60);
    options.sampling.temperature = 0.0F;
    options.adapter = adapter;
    return ask(prompt, options);
  }
  Completion cold(const Adapter& adapter) const {
    return engine({.prefix_cache = false, .speculate = false}).submit(request(adapter)).wait();
  }

  Model model = tiny_model();
  Adapter a = unwrap(TinyAdapter("plain", 1).open(model));
  Adapter b = unwrap(TinyAdapter("plain", 2).open(model));
};

TEST_CASE_METHOD(ThreeVoices,
                 "one prompt under A, B, none and A again gives each one's cold result") {
  Engine shared = engine({.health = {.checks = GENERATE(Checks::standard, Checks::strict)}});
  std::vector<Completion> found;
  for (const Adapter& adapter : {a, b, Adapter(), a}) {
    found.push_back(shared.submit(request(adapter)).wait());
    require_same(found.back(), cold(adapter));
    CHECK((found.back().cached_tokens != 0) == (found.size() == 4));
  }
  CHECK(found[0].logits_hash != found[1].logits_hash);
  CHECK(found[0].logits_hash != found[2].logits_hash);
  CHECK(shared.stats().health.arithmetic_faults == 0);
}

TEST_CASE_METHOD(ThreeVoices, "drafts are checked under the adapter") {
  Engine shared = engine();
  const Completion first = shared.submit(request(a)).wait();
  const Completion again = shared.submit(request(a)).wait();
  CHECK(again.accepted_tokens > 0);
  require_same(again, cold(a));
  require_same(engine({.draft_model = tiny_model({.layers = 1})}).submit(request(b)).wait(),
               cold(b));
}

TEST_CASE_METHOD(ThreeVoices, "requests run together, and merge only under one adapter") {
  Engine shared = engine({.own_thread = false});
  const std::vector<Adapter> adapters{a, b, {}, unwrap(TinyAdapter("plain", 1).open(model))};
  std::vector<Reply> replies;
  replies.reserve(adapters.size());
  for (const Adapter& adapter : adapters) replies.push_back(shared.submit(request(adapter)));
  for (std::size_t i = 0; i < replies.size(); ++i)
    require_same(replies[i].wait(), cold(adapters[i]));
  CHECK(shared.stats().merged == 1);
}

TEST_CASE_METHOD(ThreeVoices, "stored pages serve only their adapter") {
  const TempDir dir;
  const StoreOptions store{.tiers = {unwrap(make_directory_store(dir.path()))}};
  Engine writer = engine({.store = store});
  unwrap(writer.submit(request(a)).wait().status);
  unwrap(writer.flush(Milliseconds(60'000)));
  REQUIRE(writer.stats().store.stored_pages > 0);
  for (const Adapter& adapter : {b, Adapter()}) {
    const Completion found = engine({.store = store}).submit(request(adapter)).wait();
    CHECK(found.cached_tokens == 0);
    require_same(found, cold(adapter));
  }
}

TEST_CASE_METHOD(ThreeVoices,
                 "a chat keeps its adapter, and its snapshot's pages serve only that") {
  Chat chat(engine(), {.system = std::string(80, 's'), .adapter = a});
  unwrap(chat.send("Hi", sampled(8)).wait().status);
  const std::vector<std::byte> snapshot = unwrap(chat.save());
  for (const Adapter& adapter : {a, b, Adapter()}) {
    const Completion found =
        unwrap(Chat::restore(engine(), snapshot, "", adapter)).send("Go on", sampled(8)).wait();
    Chat fresh(engine(), {.system = std::string(80, 's'), .history = unwrap(chat.history())});
    GenerateOptions options = sampled(8);
    options.adapter = adapter;
    require_same(found, fresh.send("Go on", options).wait());
    CHECK((found.cached_tokens != 0) == (adapter.fingerprint() == a.fingerprint()));
  }
}

TEST_CASE_METHOD(ThreeVoices, "scores and routed requests use the adapter") {
  Engine shared = engine();
  CHECK(unwrap(shared.score(request(a), {"Oak"})) != unwrap(shared.score(request({}), {"Oak"})));
  Router router = unwrap(Router::create({.endpoints = {{.model = "large", .engine = shared},
                                                       {.model = "small", .engine = make_engine()}},
                                         .small_model = "small"}));
  const RouteOptions route{.model = "large", .request_class = RequestClass::non_core};
  require_same(router.submit(request(a), route).wait(), cold(a));
}

}  // namespace
}  // namespace drywood::test
