// What a request gives: the same however it is scheduled, or a typed error.
#include <cmath>
#include <optional>

#include "base/hash.hpp"
#include "drywood/runner.hpp"
#include "engine/fixture.hpp"
#include "support/files.hpp"

namespace drywood::test {
namespace {

std::size_t bytes_for_pages(std::size_t pages) {
  return pages * unwrap(KvCache::create(shared_model())).info().page_bytes;
}

// Submits all at once, and requires each reply to equal its solo run.
void require_all_solo(Engine& engine, const std::vector<Request>& requests) {
  std::vector<Reply> replies;
  replies.reserve(requests.size());
  for (const Request& request : requests) replies.push_back(engine.submit(request));
  for (std::size_t i = 0; i < requests.size(); ++i) {
    require_same(replies[i].wait(), solo(requests[i]));
  }
  CHECK(engine.stats().used_pages == 0);
  CHECK(engine.stats().finished == engine.stats().submitted);
}

TEST_CASE("a reply is what a host's own loop over the runner gives") {
  const Model& model = shared_model();
  const GenerateOptions options = sampled(40);
  const Completion found = solo(ask("The mill burned down.", options));

  Runner runner = unwrap(Runner::create(model));
  Sequence sequence = unwrap(unwrap(KvCache::create(model)).sequence());
  Sampler sampler =
      unwrap(Sampler::create(model.info().vocabulary, options.sampling, model.info().sampling));
  std::vector<float> logits(model.info().vocabulary);
  std::vector<Token> tokens = tokens_of("The mill burned down.");
  REQUIRE(found.prompt_tokens == tokens.size());
  REQUIRE(found.tokens.size() == 40);
  for (std::size_t i = 0; i < 40; ++i) {
    const ForwardItem item{&sequence, std::span(tokens).subspan(sequence.size())};
    unwrap(runner.forward({&item, 1}, logits));
    tokens.push_back(unwrap(sampler.sample(logits, tokens)));
    REQUIRE(found.tokens[i] == tokens.back());
    double sum = 0;
    for (const float logit : logits) sum += std::exp(static_cast<double>(logit));
    const double expected = logits[static_cast<std::size_t>(tokens.back())] - std::log(sum);
    REQUIRE(std::abs(found.logprobs[i] - expected) < 1e-4);
  }
  CHECK(found.logits_hash == hash64(std::as_bytes(std::span(logits))));
  CHECK(found.text == unwrap(model.tokenizer().decode(found.tokens)));
  CHECK(found.finish == Finish::length);
  const Timings& ms = found.timings;
  CHECK(std::abs((ms.queue + ms.prefill - ms.first_token).count()) < 1e-6);
  CHECK(std::min({ms.queue, ms.prefill, ms.decode}).count() > 0);
}

TEST_CASE("16 requests in a pool of 40% of their demand give their solo replies") {
  const bool own_thread = GENERATE(false, true);
  const bool prefix_cache = GENERATE(false, true);
  std::vector<Request> requests;  // 4 pages each.
  for (char i = 0; i < 16; ++i) {
    requests.push_back(ask(std::string(20, static_cast<char>('a' + i)), sampled(100)));
  }
  Engine engine = make_engine({.threads = 2,
                               .kv_memory = bytes_for_pages(25),
                               .chunk = 50,
                               .prefix_cache = prefix_cache,
                               .own_thread = own_thread});
  require_all_solo(engine, requests);
  if (!own_thread) CHECK(engine.stats().preemptions > 0);
}

TEST_CASE("a shared prefix is computed once for each tenant") {
  Engine engine = make_engine({.own_thread = false});
  const std::string prefix(320, 'p');
  std::vector<Request> requests;
  for (const char* end : {"a?", "b?", "c?", "d?"}) {
    requests.push_back(ask(prefix + end, sampled(5)));
  }
  require_all_solo(engine, requests);
  CHECK(engine.stats().prefill_tokens == 320 + 4 * 2);
  Request again = requests[0];
  CHECK(engine.submit(again).wait().cached_tokens == 321);
  again.options.tenant = "other";
  CHECK(engine.submit(again).wait().cached_tokens == 0);
}

TEST_CASE("identical requests decode once, a late one catches up, and a cancel leaves the rest") {
  Engine engine = make_engine({.own_thread = false, .speculate = false});
  const Request request = ask("Hello", sampled(30));
  Reply first = engine.submit(request);
  for (int i = 0; i < 10; ++i) engine.step();
  Reply late = engine.submit(request);
  engine.step();
  first.cancel();
  require_same(late.wait(), solo(request));
  CHECK(first.wait().finish == Finish::cancelled);
  CHECK(first.wait().tokens.size() == 11);
  CHECK(engine.stats().merged == 1);
  CHECK(engine.stats().generated_tokens == 30);

  Request unseeded = request;
  unseeded.options.sampling.seed.reset();
  Reply one = engine.submit(unseeded);
  Reply two = engine.submit(unseeded);
  CHECK(one.wait().seed != two.wait().seed);
  CHECK(engine.stats().merged == 1);
  require_same(two.wait(), solo(ask("Hello", sampled(30, two.wait().seed))));
}

TEST_CASE("a stop string ends the text, however it is read and however far compute ran ahead") {
  struct Case {
    const char* script;
    const char* text;
    std::size_t tokens;
  };
  const Case given = GENERATE(Case{"?\nUser: more", "?", 7}, Case{"?\nUs<|im_end|>", "?\nUs", 4},
                              Case{"\xC3\xA9\nUse\nUser:x", "\xC3\xA9\nUse", 12},
                              Case{"a\xC3<|im_end|>", "a\xEF\xBF\xBD", 2});
  std::optional<Completion> stepped;
  for (const bool own_thread : {false, true}) {
    std::string called;
    std::string iterated;
    Engine engine = make_engine({.backend = scripted(given.script), .own_thread = own_thread});
    Reply reply = engine.submit(
        ask("Q", {.stop = {"\nUser:"}, .logprobs = true, .on_text = [&](std::string_view text) {
                    called += text;
                  }}));
    for (const std::string_view text : reply) iterated += text;
    CHECK(reply.done());
    CHECK(iterated == given.text);
    CHECK(called == given.text);
    CHECK(reply.wait().text == given.text);
    CHECK(reply.wait().tokens.size() == given.tokens);
    CHECK(reply.wait().finish == Finish::stop);
    if (stepped) require_same(reply.wait(), *stepped);
    stepped = reply.wait();
  }
}

TEST_CASE("only repeatable requests of one tenant are merged") {
  Request request = ask("Hello", {.max_tokens = 5});
  const auto merges = [&](auto change) {
    Engine engine = make_engine({.own_thread = false});
    Request other = request;
    change(other);
    const Reply first = engine.submit(request);
    unwrap(engine.submit(other).wait().status);
    return engine.stats().merged == 1;
  };
  CHECK(merges(
      [](Request& other) { other = {.tokens = tokens_of("Hello"), .options = other.options}; }));
  CHECK(merges([](Request& other) { other.options.priority = 1; }));
  CHECK_FALSE(merges([](Request& other) { other.options.tenant = "b"; }));
  CHECK_FALSE(merges([](Request& other) { other.options.stop = {"."}; }));
  request.options.sampling.temperature = 1.0F;
  CHECK_FALSE(merges([](Request&) {}));
  request.options.sampling.seed = 1;
  CHECK(merges([](Request&) {}));
  CHECK_FALSE(merges([](Request& other) { other.options.sampling.seed = 5; }));
}

TEST_CASE("a reply ends at its limits") {
  Engine engine = make_engine({.backend = scripted("abc"), .context = 40, .own_thread = false});
  const Completion stopped = engine.submit(ask("Q", {.stop_tokens = tokens_of("c")})).wait();
  CHECK(stopped.text == "ab");
  CHECK(stopped.finish == Finish::stop);
  for (const std::size_t max_tokens : {0U, 1U, 1000U}) {
    const Completion cut = engine.submit(ask("QQ", {.max_tokens = max_tokens})).wait();
    CHECK(cut.tokens.size() == std::min<std::size_t>(max_tokens, 38));
    CHECK(cut.finish == Finish::length);
    CHECK(cut.logits_hash != 0);
  }
}

TEST_CASE("a bad request fails only itself") {
  const bool own_thread = GENERATE(false, true);
  Engine engine =
      make_engine({.context = 200, .kv_memory = bytes_for_pages(4), .own_thread = own_thread});
  const Request good = ask("Fine", sampled(20));
  Reply bystander = engine.submit(good);
  const auto refused = [&](Request request, ErrorCode code, std::string_view words) {
    int calls = 0;
    request.options.on_done = [&](const Completion&) { ++calls; };
    Reply reply = engine.submit(std::move(request));
    require_error(reply.wait().status, code, words);
    CHECK(reply.wait().finish == Finish::error);
    CHECK(calls == 1);
  };
  const auto invalid = ErrorCode::invalid_argument;
  refused({}, invalid, "empty");
  refused({.prompt = "a", .tokens = {3}}, invalid, "exactly one");
  refused({.tokens = {3, 259}}, invalid, "found 259 at index 1");
  refused({.tokens = {-1}}, invalid, "found -1");
  refused(ask("a", {.stop_tokens = {9999}}), invalid, "stop_tokens");
  refused(ask("a", {.stop = {""}}), invalid, "stop string");
  refused(ask("a", {.sampling = {.top_p = 2.0F}}), invalid, "top_p");
  refused(ask("a", {.deadline = Milliseconds(NAN)}), invalid, "deadline");
  refused(ask("a", {.deadline = Milliseconds(0)}), ErrorCode::deadline_exceeded, "deadline");
  refused(ask(std::string(200, 'a'), {}), ErrorCode::context_full, "200 tokens");
  refused(ask(std::string(1000000, 'a'), {}), ErrorCode::context_full, "1000000 bytes");
  refused(ask(std::string(129, 'a'), {}), ErrorCode::out_of_memory, "whole budget");
  refused(ask(std::string(120, 'a'), sampled(50)), ErrorCode::out_of_memory, "outgrown");
  require_same(bystander.wait(), solo(good));
  require_all_solo(engine, {good});
}

TEST_CASE("bad options are refused by name") {
  const auto refused = [](const EngineOptions& options, std::string_view words) {
    require_error(Engine::create(shared_model(), options), ErrorCode::invalid_argument, words);
  };
  refused({.context = 0}, "context");
  refused({.kv_memory = 1}, "KV memory");
  refused({.step_target = Milliseconds(0)}, "step_target");
  refused({.max_running = 0}, "max_running");
  refused({.isa = "reference", .kv_type = KvType::f32}, "kv_type");
}

TEST_CASE("an engine without a queue refuses what it cannot start") {
  Engine engine = make_engine({.max_running = 1, .max_queued = 0, .own_thread = false});
  Reply first = engine.submit(ask("one", sampled(2)));
  require_error(engine.submit(ask("two", {})).wait().status, ErrorCode::busy, "max_queued");
  CHECK(first.wait().tokens.size() == 2);
  CHECK(engine.submit(ask("two", sampled(2))).wait().tokens.size() == 2);
}

TEST_CASE("a backend that fails or throws ends that step's requests, and the engine goes on") {
  const auto backend = std::make_shared<HookedBackend>();
  int steps = 0;
  backend->before_step = [&]() -> Status {
    if (++steps == 3) return Error{ErrorCode::io, "unplugged"};
    if (steps == 4) throw std::runtime_error("on fire");
    return {};
  };
  Engine engine = make_engine({.backend = backend, .max_running = 1, .own_thread = false});
  Reply first = engine.submit(ask("one", sampled(9)));
  Reply second = engine.submit(ask("two", sampled(9)));
  require_error(first.wait().status, ErrorCode::io, "unplugged");
  CHECK(first.wait().tokens.size() == 2);
  require_error(second.wait().status, ErrorCode::internal, "on fire");
  require_all_solo(engine, {ask("one", sampled(9))});
}

TEST_CASE("a stepped engine works only when told, by priority, behind a bounded queue") {
  Engine engine = make_engine({.max_running = 1, .max_queued = 1, .own_thread = false});
  std::stop_source source;
  GenerateOptions urgent = sampled(100);
  urgent.priority = 1;
  urgent.cancel = source.get_token();
  Reply low = engine.submit(ask("low", sampled(3)));
  Reply high = engine.submit(ask("high", urgent));
  require_error(engine.submit(ask("full", {})).wait().status, ErrorCode::busy, "2 requests");
  CHECK(high.poll().empty());
  CHECK(engine.stats().steps == 0);

  CHECK(engine.step());
  CHECK(engine.stats().queued == 1);
  CHECK(engine.stats().running == 1);
  source.request_stop();
  require_error(high.wait().status, ErrorCode::cancelled, "cancelled");
  CHECK(high.wait().tokens.size() == 1);
  CHECK(engine.submit(ask("high", urgent)).wait().finish == Finish::cancelled);
  while (engine.step()) {
  }
  CHECK(low.done());
  CHECK(low.poll() == low.wait().text);
  CHECK(engine.stats().steps == 4);
  CHECK(engine.stats().used_pages == 0);
}

TEST_CASE("a float model runs") {
  const TempDir folder;
  write_tiny_model(folder.path(), {.layers = 1});
  Engine engine = unwrap(Engine::create(unwrap(Model::open(folder.path())), {.threads = 1}));
  const Completion first = engine.submit(ask("Hello there", sampled(5))).wait();
  unwrap(first.status);
  const Completion second = engine.submit(ask("Hello there", sampled(5))).wait();
  CHECK(second.cached_tokens == 10);
  CHECK(second.tokens == first.tokens);
}

}  // namespace
}  // namespace drywood::test
