// Stores that lie, fail and stall, and an engine that has stored its own fault.
#include <atomic>

#include "drywood/kv_cache.hpp"
#include "health/fixture.hpp"
#include "store/fixture.hpp"

namespace drywood::test {
namespace {

TEST_CASE("a bad value is computed and replaced, and the pages around it are used") {
  const Request request = stored_request(170);
  const Completion expected = solo(request);
  const auto store = filled_store(request);
  const auto sound = store->values;
  Random random(1);
  for (int round = 0; round < 15; ++round) {
    CAPTURE(round);
    const std::string& other = std::next(sound.begin(), (round + 1) % 5)->second;
    std::string& value = std::next(store->values.begin(), round % 5)->second;
    switch (round % 4) {
      case 0: value[random.below(round < 8 ? 192 : value.size())] ^= 1; break;
      case 1: value.resize(random.below(value.size())); break;
      case 2: value += '\0'; break;
      default: value = other;
    }
    Engine engine = make_engine(patient(store));
    const Completion found = engine.submit(request).wait();
    require_same(found, expected);
    CHECK(found.cached_tokens == 128);
    unwrap(engine.flush(patience));
    CHECK(engine.stats().store.rejected_pages == 1);
    REQUIRE((store->values == sound));
  }
}

TEST_CASE("pages that arrived before a cut are kept") {
  const Request request = stored_request(200);
  const auto store = filled_store(request);
  store->cut_after = 4;
  std::atomic<int> warnings = 0;
  const auto log = [&](LogLevel level, std::string_view line) {
    warnings += level == LogLevel::warning && line.ends_with("the link was cut") ? 1 : 0;
  };
  const Completion found = answer(patient(store, {.log = log}), request);
  require_same(found, solo(request));
  CHECK(found.cached_tokens == 128);
  CHECK(warnings == 1);
}

TEST_CASE("a store that is full or throws costs only its pages, and a flush says so") {
  const auto store = std::make_shared<MemoryStore>();
  (GENERATE(false, true) ? store->full : store->throws) = true;
  Engine engine = make_engine(patient(store));
  require_same(engine.submit(stored_request(100)).wait(), solo(stored_request(100)));
  require_error(engine.flush(patience),
                store->full ? ErrorCode::out_of_memory : ErrorCode::internal,
                "cannot write to the store in memory");
  CHECK(engine.stats().store.dropped_pages == 3);
  unwrap(engine.flush(patience));
}

TEST_CASE("a prompt whose store has stalled is computed") {
  const Request request = stored_request(200);
  const auto store = filled_store(request);
  store->stall(true, true);
  const Completion found = answer(
      {.threads = 1, .own_thread = GENERATE(false, true), .store = {.tiers = {store}}}, request);
  require_same(found, solo(request));
  CHECK(found.cached_tokens == 0);
}

TEST_CASE("while one request waits for a store, others run and it can be ended") {
  const auto store = filled_store(stored_request(200));
  store->stall(true, false);
  Engine engine = make_engine(patient(store, {.own_thread = GENERATE(false, true)}));
  Reply waiting = engine.submit(stored_request(200));
  const Request brief = stored_request(20, 2);
  require_same(engine.submit(brief).wait(), solo(brief));
  store->await_stalled_call();

  Request hurried = stored_request(201);
  hurried.options.deadline = Milliseconds(20);
  require_error(engine.submit(hurried).wait().status, ErrorCode::deadline_exceeded, "deadline");
  REQUIRE_FALSE(waiting.done());

  Reply follower = engine.submit(stored_request(202));
  waiting.cancel();
  store->stall(false, false);
  require_same(follower.wait(), solo(stored_request(202)));
  CHECK(follower.wait().cached_tokens == 192);
}

TEST_CASE("stalled writes hold up no request, and neither a flush nor the end for long") {
  const auto store = std::make_shared<MemoryStore>();
  store->stall(false, true);
  EngineOptions options = patient(store, {.store = {.queue_memory = 0}});
  options.store.flush_limit = Milliseconds(10);
  Engine engine = make_engine(options);
  for (const std::uint64_t seed : {1, 2}) {
    require_same(engine.submit(stored_request(100, seed)).wait(), solo(stored_request(100, seed)));
  }
  require_error(engine.flush(Milliseconds(10)), ErrorCode::deadline_exceeded, "6 pages");
  if (GENERATE(false, true)) return;
  store->stall(false, false);
  unwrap(engine.flush(patience));
  CHECK(store->values.size() == 6);
}

TEST_CASE("pages that were stored before a fault was found are replaced") {
  const Request request = stored_request(100);
  const auto sound = filled_store(request)->values;
  const auto store = std::make_shared<MemoryStore>();
  const auto backend = std::make_shared<FaultyBackend>();
  backend->after_any = [](std::span<float> out) { out[0] += 1; };
  Engine engine = checked_engine(
      shared_model(),
      patient(store, {.backend = backend, .chunk = 32, .health = {.audit_share = 0}}));
  Reply reply = engine.submit(request);
  while (engine.stats().prefill_tokens == 0) engine.step();
  unwrap(engine.flush(patience));
  REQUIRE(store->values.size() == 1);
  REQUIRE((store->values.begin()->second != sound.at(store->values.begin()->first)));

  backend->after_any = nullptr;
  bool struck = false;
  backend->after_logits = [&](std::span<float> logits) {
    if (!std::exchange(struck, true)) logits[0] = std::numeric_limits<float>::infinity();
  };
  require_same(reply.wait(), solo(request));
  unwrap(engine.flush(patience));
  CHECK((store->values == sound));
}

TEST_CASE("with the default wait, a slow engine takes what the store has") {
  const Model model = tiny_model(tiny_variant(GENERATE("plain", "gemma3")));
  const auto store = std::make_shared<MemoryStore>();
  Request request = stored_request(400);
  const Completion expected = answer({.threads = 1}, request, model);
  Request start = request;
  start.tokens.resize(300);
  unwrap(answer(patient(store), start, model).status);
  const auto backend = std::make_shared<HookedBackend>();
  backend->before_step = [&] {
    store->await_delivery();
    return Status();
  };
  const Completion found =
      answer({.backend = backend, .chunk = 32, .store = {.tiers = {store}}}, request, model);
  require_same(found, expected);
  CHECK(found.cached_tokens > 0);
  CHECK(found.cached_tokens <= 288);
}

TEST_CASE("strict checks get past a stored page that another machine computed wrongly") {
  const Request request = stored_request(70);
  const auto store = std::make_shared<MemoryStore>();
  const auto backend = std::make_shared<FaultyBackend>();
  backend->after_any = [](std::span<float> out) { out.back() += 1; };
  const HealthOptions off{.checks = Checks::off};
  unwrap(answer(patient(store, {.backend = backend, .chunk = 32, .health = off}), request).status);
  Engine engine =
      checked_engine(shared_model(), patient(store, {.health = {.checks = Checks::strict}}));
  require_same(engine.submit(request).wait(), solo(request));
  CHECK(all_faults(engine) > 0);
}

TEST_CASE("races, preemptions and cancellations change no answer") {
  const Model model = tiny_model(tiny_variant(GENERATE("plain", "gemma3")));
  const KvCacheInfo cache = unwrap(KvCache::create(model, {.context = 288})).info();
  const auto store = std::make_shared<MemoryStore>();
  Random random(1);
  std::vector<Request> requests;
  std::vector<Completion> expected;
  for (int i = 0; i < 6; ++i) {
    requests.push_back(stored_request(40 + random.below(160), i % 2));
    requests.back().options.priority = static_cast<int>(random.below(3));
    expected.push_back(answer(patient(store), requests.back(), model));
  }
  for (int round = 0; round < 4; ++round) {
    Engine engine = unwrap(Engine::create(model, {.threads = 1,
                                                  .kv_memory = cache.pages * cache.page_bytes,
                                                  .chunk = 32,
                                                  .own_thread = round % 2 == 0,
                                                  .store = {.tiers = {store}, .wait = {}}}));
    store->stall(true, false);
    std::vector<Reply> replies;
    replies.reserve(requests.size());
    for (const Request& request : requests) replies.push_back(engine.submit(request));
    const std::size_t victim = random.below(replies.size());
    replies[victim].wait();
    replies[(victim + 1) % replies.size()].cancel();
    store->stall(false, false);
    for (std::size_t i = 0; i < replies.size(); ++i) {
      if (i != (victim + 1) % replies.size()) require_same(replies[i].wait(), expected[i]);
    }
  }
}

}  // namespace
}  // namespace drywood::test
