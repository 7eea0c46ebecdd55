// Faults in the arithmetic, injected through a backend.
#include <sched.h>

#include <bit>
#include <chrono>
#include <thread>

#include "base/cpu.hpp"
#include "health/fixture.hpp"
#include "os/process.hpp"
#include "support/board.hpp"

namespace drywood::test {
namespace {

const HealthOptions strict{.checks = Checks::strict};

struct Storm {
  std::size_t injected = 0;
  std::size_t right = 0;
  std::size_t wrong = 0;  // Replies that released a token or a log-probability that is not theirs.
  std::uint64_t found = 0;
};

/// Batches of requests with shared starts and too few pages, while one operation in `odds` flips a
/// bit of its result.
Storm run_storm(const Model& model, Checks checks, std::size_t batches, std::size_t odds) {
  Storm storm;
  Random random(7);
  Random faults(8);
  const auto backend = std::make_shared<FaultyBackend>();
  backend->after_any = [&](std::span<float> out) {
    if (faults.below(odds) != 0) return;
    float& value = out[faults.below(out.size())];
    value = std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) ^ 1U << faults.below(32));
    ++storm.injected;
  };
  const KvCacheInfo cache = unwrap(KvCache::create(model, {.context = 200})).info();
  Engine engine = checked_engine(model, {.backend = backend,
                                         .kv_memory = cache.pages * cache.page_bytes,
                                         .chunk = 48,
                                         .health = {.checks = checks}});
  for (std::size_t batch = 0; batch < batches; ++batch) {
    std::vector<Request> requests(1 + random.below(3), random_request(random, 35, 0));
    std::vector<Reply> replies;
    for (Request& request : requests) {
      request.options = sampled(1 + random.below(70), random.below(2));
      request.tokens.resize(35 + random.below(2) * random.below(40), 9);
      request.options.prompt_logprobs = batch % 2 == 0 ? 0 : 30;
      replies.push_back(engine.submit(request));
    }
    for (std::size_t i = 0; i < requests.size(); ++i) {
      const Completion& found = replies[i].wait();
      Completion expected = unchecked(model, requests[i]);
      if (!found.status) {
        expected.tokens.resize(found.tokens.size());
        expected.logprobs.resize(found.tokens.size());
        expected.prompt_logprobs.resize(found.prompt_logprobs.size());
        expected.logits_hash = found.logits_hash;
      }
      const bool same = found.tokens == expected.tokens && found.logprobs == expected.logprobs &&
                        found.prompt_logprobs == expected.prompt_logprobs &&
                        found.logits_hash == expected.logits_hash;
      storm.wrong += same ? 0 : 1;
      storm.right += same && found.status ? 1 : 0;
    }
  }
  storm.found = engine.stats().health.arithmetic_faults;
  return storm;
}

void check_storm(const Model& model, std::size_t batches, std::size_t odds) {
  const Storm storm = run_storm(model, Checks::strict, batches, odds);
  INFO(storm.injected << " faults, " << storm.found << " found, " << storm.right << " replies");
  CHECK(storm.wrong == 0);
  CHECK(storm.right > batches);
  CHECK(storm.found > batches / 4);
}

void check_no_alarm(const Model& model, const HealthOptions& health, std::uint64_t tokens) {
  const KvCacheInfo cache = unwrap(KvCache::create(model, {.context = 600})).info();
  Engine engine =
      checked_engine(model, {.kv_memory = cache.pages * cache.page_bytes, .health = health});
  Random random(9);
  while (engine.stats().generated_tokens < tokens) {
    std::vector<Reply> replies;
    const Request common = random_request(random, 1 + random.below(60), 0);
    for (std::size_t count = 1 + random.below(8); count > 0; --count) {
      Request request = common;
      request.tokens.resize(1 + random.below(60), 9);
      request.options = sampled(random.below(160), random.below(100));
      request.options.logprobs = count == 1;
      request.options.ignore_eos = count % 2 == 0;
      if (count % 3 == 0) request.options.sampling.temperature = 0;  // Repeats, and so is drafted.
      replies.push_back(engine.submit(std::move(request)));
    }
    for (Reply& reply : replies) unwrap(reply.wait().status);
  }
  const EngineStats stats = engine.stats();
  CHECK(all_faults(engine) == 0);
  CHECK(stats.health.audited_tokens >
        stats.generated_tokens / (health.checks == Checks::strict ? 1 : 10));
  CHECK(stats.health.scrub_cycles > 0);
}

TEST_CASE("strict checks release no wrong token under transient faults") {
  check_storm(shared_model(), 12, 300);
  check_storm(tiny_model(tiny_variant("gemma3")), 6, 800);
  CHECK(run_storm(shared_model(), Checks::off, 12, 300).wrong > 3);
}

TEST_CASE("the same under thousands of them", "[large]") { check_storm(shared_model(), 600, 200); }

TEST_CASE("a sound machine raises no alarm") {
  const Model model = tiny_model(tiny_variant(GENERATE("plain", "mistral", "gemma3")));
  check_no_alarm(
      model,
      {.checks = GENERATE(Checks::standard, Checks::strict), .scrub_share = 0.5, .audit_share = 1},
      300);
}

TEST_CASE("the same for 100,000 tokens", "[large]") {
  const Checks checks = GENERATE(Checks::standard, Checks::strict);
  check_no_alarm(shared_model(), {.checks = checks, .scrub_share = 0.05, .audit_share = 0.5},
                 100'000);
}

TEST_CASE("strict checks release a page at a time, after a batch of its tokens") {
  const auto backend = std::make_shared<FaultyBackend>();
  std::vector<std::size_t> batches;
  backend->before_attention = [&](const KvLayer& cache) {
    if (cache.rows.size() > 1) batches.push_back(cache.rows.size());
  };
  Engine engine =
      checked_engine(shared_model(), {.backend = backend, .speculate = false, .health = strict});
  Random random(10);
  const Reply reply = engine.submit(random_request(random, 20, 80));
  std::vector<std::uint64_t> released;
  while (engine.step()) released.push_back(engine.stats().generated_tokens);
  released.erase(std::unique(released.begin(), released.end()), released.end());
  CHECK(released == std::vector<std::uint64_t>{1, 13, 45, 77});
  CHECK(batches == std::vector<std::size_t>{12, 32, 32, 3});  // Rows that reach the last attention.
}

TEST_CASE("a fault that repeats identically in the audit escapes") {
  const auto backend = std::make_shared<FaultyBackend>();
  backend->after_logits = [](std::span<float> logits) {
    for (std::size_t row = 0; row < logits.size(); row += 259) logits[row + 100] = 1e6F;
  };
  Engine engine = checked_engine(shared_model(), {.backend = backend, .health = strict});
  CHECK(engine.submit(ask("Hello", sampled(3))).wait().tokens == std::vector<Token>(3, 100));
}

TEST_CASE("logits that are not finite are computed again, and end the request if they stay so") {
  const float bad = GENERATE(NAN, INFINITY, -INFINITY);
  const Checks checks = GENERATE(Checks::standard, Checks::strict);
  const auto backend = std::make_shared<FaultyBackend>();
  Engine engine = checked_engine(shared_model(), {.backend = backend, .health = {checks}});
  const Request request = ask("Hello", sampled(12));
  const Completion expected = solo(request);
  backend->after_logits = [&, calls = 0](std::span<float> logits) mutable {
    if (++calls == 3) logits[258] = bad;
  };
  require_same(engine.submit(request).wait(), expected);
  CHECK(engine.stats().health.arithmetic_faults == 1);

  backend->after_logits = [&](std::span<float> logits) { logits[0] = bad; };
  require_error(engine.submit(request).wait().status, ErrorCode::corrupt, "5 times in a row");
  CHECK(engine.stats().health.unrecovered == 1);
  CHECK(engine.stats().used_pages == 0);
  backend->after_logits = nullptr;
  const Completion after = engine.submit(request).wait();
  require_same(after, expected);
  CHECK(after.cached_tokens == 0);
}

TEST_CASE("several long replies are replayed together on an engine without speculation") {
  const auto backend = std::make_shared<FaultyBackend>();
  backend->after_logits = [calls = 0](std::span<float> logits) mutable {
    if (++calls == 40) logits[258] = NAN;
  };
  Engine engine = checked_engine(shared_model(), {.backend = backend, .speculate = false});
  const Request requests[] = {ask("Oak", sampled(60)), ask("Ash", sampled(60)),
                              ask("Elm", sampled(60))};
  std::vector<Reply> replies;
  for (const Request& request : requests) replies.push_back(engine.submit(request));
  for (std::size_t i = 0; i < replies.size(); ++i)
    require_same(replies[i].wait(), solo(requests[i]));
  CHECK(engine.stats().health.arithmetic_faults == 1);
}

TEST_CASE("a hidden state that is not finite is a fault, though the head would hide it") {
  const float bad = GENERATE(NAN, INFINITY);
  const auto backend = std::make_shared<FaultyBackend>();
  const std::size_t hidden = Access::impl(shared_model())->config.hidden;
  backend->after_any = [&](std::span<float> out) {
    if (out.size() == hidden) out[0] = bad;
  };
  Engine engine = checked_engine(shared_model(), {.backend = backend});
  const Completion found = engine.submit({.tokens = {5}, .options = sampled(3)}).wait();
  require_error(found.status, ErrorCode::corrupt, "5 times in a row");
  CHECK(found.tokens.empty());
}

TEST_CASE("a fault that always returns late in a prompt ends a strict request") {
  const auto backend = std::make_shared<FaultyBackend>();
  float drift = 0;
  backend->after_logits = [&](std::span<float> logits) { logits[0] += ++drift; };
  Engine engine =
      checked_engine(shared_model(), {.backend = backend, .chunk = 32, .health = strict});
  Random random(12);
  Reply reply = engine.submit(random_request(random, 200, 2));
  for (int step = 0; step < 100 && engine.step(); ++step) {
  }
  REQUIRE(reply.done());
  require_error(reply.wait().status, ErrorCode::corrupt, "5 times in a row");
}

TEST_CASE("standard checks catch a kernel that fails only in decoding, and drop its pages") {
  const auto backend = std::make_shared<FaultyBackend>();
  backend->after_any = [&](std::span<float> out) {
    if (out.size() == 64) out[0] += 1;  // One row of keys or values.
  };
  Engine engine = checked_engine(
      shared_model(), {.backend = backend, .speculate = false, .health = {.audit_share = 0.1}});
  Random random(11);
  const Request request = random_request(random, 20, 2000);
  Reply reply = engine.submit(request);
  while (all_faults(engine) == 0 && engine.step()) {
  }
  REQUIRE(engine.stats().health.arithmetic_faults == 1);
  backend->after_any = nullptr;
  require_error(reply.wait().status, ErrorCode::corrupt, "changed the reply");
  Request longer = request;
  longer.tokens.insert(longer.tokens.end(), reply.wait().tokens.begin(), reply.wait().tokens.end());
  longer.options.max_tokens = 1;
  require_same(engine.submit(longer).wait(), solo(longer));
}

TEST_CASE("an audit that was held up does not suspend the audits") {
  const auto backend = std::make_shared<FaultyBackend>();
  const auto clock = std::make_shared<SimulatedClock>();
  int audits = 0;
  backend->before_attention = [&](const KvLayer& cache) {
    if (cache.rows.size() > 1 && audits++ == 0) clock->advance(1e6);
  };
  Engine engine =
      checked_engine(shared_model(),
                     {.backend = backend, .speculate = false, .health = {.audit_share = 1}}, clock);
  Random random(13);
  unwrap(engine.submit(random_request(random, 1, 300)).wait().status);
  CHECK(audits >= 8);  // At worst, 16 steps pay for the last one and 16 save up for the next.
}

TEST_CASE("a hot or under-volted board is audited more") {
  const auto audited = [](const char* file, const char* text) {
    const TempDir root;
    set_sensor(root / file, text);
    const HealthOptions health{.sensors = root.path(), .audit_share = 0.1};
    Engine engine = checked_engine(shared_model(), {.speculate = false, .health = health});
    unwrap(engine.submit(ask("Hello", sampled(100))).wait().status);
    return engine.stats().health.audited_tokens;
  };
  const char* const zone = "class/thermal/thermal_zone0/temp";
  const char* const flags = "devices/platform/soc/soc:firmware/get_throttled";
  CHECK(audited(zone, "82000") > 3 * audited(zone, "60000"));
  CHECK(audited(flags, "50001") > 3 * audited(flags, "50000"));
}

TEST_CASE("strict checks are refused where bits cannot be compared") {
  const TempDir folder;
  write_tiny_model(folder.path());
  require_error(Engine::create(unwrap(Model::open(folder.path())), {.health = strict}),
                ErrorCode::invalid_argument, "quantized");
}

#ifdef __linux__
TEST_CASE("an audit moves to another core, and leaves the thread free to use them all") {
  const std::size_t cpus = os::allowed_cpus();
  bool moved = false;
  for (int attempt = 0; attempt < 20 && !moved; ++attempt) {
    const int before = sched_getcpu();
    const int reached = os::move_to_other_core();
    moved = reached >= 0 && reached != before;
  }
  CHECK(moved == (cpus > 1));
  CHECK(os::allowed_cpus() == cpus);
}
#endif

}  // namespace
}  // namespace drywood::test
