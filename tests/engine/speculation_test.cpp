// Drafts with real models: the same replies, the same cache, and the refusals.
#include "drywood/quantizer.hpp"
#include "engine/fixture.hpp"
#include "scheduler/job.hpp"
#include "speculative/model_drafter.hpp"
#include "support/files.hpp"
#include "support/simulated_time.hpp"

namespace drywood::test {
namespace {

// So hot that the noise decides, and any model that shares it drafts well.
GenerateOptions noisy(std::size_t max_tokens, std::uint64_t seed = 1) {
  GenerateOptions options = sampled(max_tokens, seed);
  options.sampling.temperature = 200;
  options.sampling.top_k = 0;
  return options;
}

std::vector<Request> varied_requests() {
  std::vector<Request> requests;
  for (std::uint64_t i = 0; i < 6; ++i) {
    requests.push_back(
        ask("Log " + std::string(9 * i, static_cast<char>('a' + i)), noisy(80 + i, i)));
  }
  requests[0].options.sampling.temperature = 0;
  requests[1].options.sampling = {.temperature = 0.0F, .repetition_penalty = 1.3F};
  requests[2].options.sampling.top_k = 100;
  requests[2].options.sampling.top_p = 0.9F;
  requests[2].options.sampling.repetition_penalty = 2;
  for (char stop = 'A'; stop < 'M'; ++stop) requests[3].options.stop.emplace_back(1, stop);
  requests[4].options.stop_tokens = {3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14};
  // Lookup finds the reply before in each of these; in the second, it sometimes misleads.
  requests.push_back(requests[5]);
  requests.push_back(requests[5]);
  requests.back().options.sampling.top_k = 230;
  return requests;
}

TEST_CASE("replies and what they leave in the cache are the same with any drafter and with none") {
  const bool windowed = GENERATE(false, true);
  const Model model = windowed ? tiny_model(tiny_variant("gemma3")) : deep_model();
  const std::vector<Request> requests = varied_requests();
  Engine plain = simulated_engine(model, {.own_thread = false, .speculate = false});
  std::vector<Completion> expected;
  expected.reserve(requests.size());
  for (const Request& request : requests) expected.push_back(plain.submit(request).wait());
  REQUIRE(plain.stats().drafted_tokens == 0);
  REQUIRE((expected[3].finish == Finish::stop && expected[4].finish == Finish::stop));

  // None; a plain one; one with a window, more logits and too short a context.
  TinyConfig odd = tiny_variant("mistral");
  odd.layers = 1;
  odd.vocabulary = 300;
  const std::optional<Model> drafts[] = {std::nullopt, shared_model(), tiny_model(odd, 4, 100)};
  for (const std::optional<Model>& draft : drafts) {
    Engine engine = simulated_engine(model, {.own_thread = windowed, .draft_model = draft});
    for (std::size_t i = 0; i < requests.size(); ++i) {
      require_same(engine.submit(requests[i]).wait(), expected[i]);
    }
    CHECK(engine.stats().accepted_tokens > 0);
    CHECK(engine.stats().drafted_tokens > engine.stats().accepted_tokens);

    Request sequel{.tokens = tokens_of(requests[5].prompt), .options = sampled(3)};
    sequel.tokens.insert(sequel.tokens.end(), expected[5].tokens.begin(), expected[5].tokens.end());
    const Completion found = engine.submit(sequel).wait();
    require_same(found, plain.submit(sequel).wait());
    CHECK(found.cached_tokens == sequel.tokens.size() - 1);

    // All at once, with too few pages for either model.
    const std::size_t page_bytes = unwrap(KvCache::create(model)).info().page_bytes;
    Engine crowded = simulated_engine(model, {.kv_memory = (windowed ? 18 : 6) * page_bytes,
                                              .chunk = 32,
                                              .own_thread = false,
                                              .draft_model = draft,
                                              .draft_kv_memory = 20000});
    std::vector<Reply> replies;
    replies.reserve(requests.size());
    for (const Request& request : requests) replies.push_back(crowded.submit(request));
    for (std::size_t i = 0; i < requests.size(); ++i) require_same(replies[i].wait(), expected[i]);
    CHECK(crowded.stats().preemptions > 0);
    CHECK(crowded.stats().merged == 1);
    CHECK(crowded.stats().used_pages == 0);
  }
}

TEST_CASE(
    "a model that drafts for itself is right after rejections, preemptions and sliding windows") {
  const Model model = GENERATE(false, true) ? tiny_model(tiny_variant("gemma3")) : shared_model();
  const SamplingOptions sampling{1.0F, 0, 1.0F, 0.0F, 1.0F};
  Request request{.tokens = std::vector<Token>(70, 9), .options = sampled(150)};
  request.options.sampling = sampling;
  request.options.sampling.seed = 1;
  const std::vector<Token> expected =
      simulated_engine(model, {.own_thread = false, .speculate = false})
          .submit(request)
          .wait()
          .tokens;

  const scheduler::Settings settings{.vocabulary = model.info().vocabulary,
                                     .chunk = 64,
                                     .max_running = 2,
                                     .prefix_cache = GENERATE(false, true)};
  const SimulatedClock clock;
  speculative::ModelDrafter drafter(unwrap(KvCache::create(model)),
                                    unwrap(make_backend({.threads = 1})), settings, clock);
  scheduler::Job job({.prompt = request.tokens, .sampling = request.options.sampling}, {});
  job.tokens = request.tokens;
  job.max_size = 300;
  job.sampler = std::make_unique<TokenSampler>(settings.vocabulary, job.params.sampling,
                                               ProcessorChain(), settings.sampler_scratch);
  const auto state = drafter.make_state(job);
  const auto propose = [&] {
    scheduler::DraftToken answer;
    const scheduler::Drafter::DraftRequest wanted{state.get(), &answer};
    for (int piece = 0; piece < 10 && answer.confidence == 0; ++piece) {
      REQUIRE(state->cost());
      drafter.propose({&wanted, 1}, 1e9);
    }
    return answer.token;
  };
  for (std::size_t i = 0; i < expected.size(); ++i) {
    REQUIRE(propose() == expected[i]);
    for (; job.draft.size < i % 4; propose()) {
      job.tokens.push_back(expected[i] ^ 1);
      ++job.draft.size;
    }
    job.tokens.resize(job.tokens.size() - std::exchange(job.draft.size, 0));
    job.tokens.push_back(expected[i]);
    if (i % 50 == 49) state->release();
  }
  job.tokens.push_back(static_cast<Token>(model.info().vocabulary));
  CHECK_FALSE(state->cost());
}

TEST_CASE("one pass that was held up does not set a draft model's price") {
  const auto backend = std::make_shared<HookedBackend>();
  const SimulatedClock clock;
  backend->before_step = [&, passes = 0]() mutable {
    clock.advance(++passes == 2 ? 100 : 1);
    return Status();
  };
  const scheduler::Settings settings{
      .vocabulary = shared_model().info().vocabulary, .chunk = 64, .max_running = 1};
  speculative::ModelDrafter drafter(unwrap(KvCache::create(shared_model())), backend, settings,
                                    clock);
  scheduler::Job job({.prompt = {9}, .sampling = {0.0F, 0, 1.0F, 0.0F, 1.0F, 0}}, {});
  job.tokens = {9};
  job.max_size = 10;
  job.sampler = std::make_unique<TokenSampler>(settings.vocabulary, job.params.sampling,
                                               ProcessorChain(), settings.sampler_scratch);
  const auto state = drafter.make_state(job);
  Time elapsed = 0;
  for (int pass = 0; pass < 3; ++pass) {
    REQUIRE(state->cost().value_or(scheduler::DraftCost{.shared = 1}).shared == 0);
    scheduler::DraftToken answer;
    const scheduler::Drafter::DraftRequest wanted{state.get(), &answer};
    elapsed = drafter.propose({&wanted, 1}, 1e9);
  }
  const scheduler::DraftCost cost = state->cost().value_or(scheduler::DraftCost());
  CHECK(cost.shared > 0);
  CHECK(cost.shared + cost.own < 2 * elapsed);
}

TEST_CASE("a draft model that shares the noise drafts sampled text") {
  Engine engine =
      simulated_engine(deep_model(), {.own_thread = false, .draft_model = shared_model()});
  const Completion found = engine.submit(ask("Hello", noisy(200))).wait();
  // By chance, one in 259 would be right.
  CHECK(4 * found.accepted_tokens > found.drafted_tokens);
  CHECK(found.accepted_tokens + engine.stats().steps == 200);
  CHECK(found.accepted_tokens == engine.stats().accepted_tokens);
  CHECK(found.drafted_tokens == engine.stats().drafted_tokens);
}

TEST_CASE("a reply is drafted from an earlier one only for the same tenant") {
  const bool prefix_cache = GENERATE(false, true);
  Engine engine =
      simulated_engine(shared_model(), {.prefix_cache = prefix_cache, .own_thread = false});
  const auto accepted_for = [&](const char* tenant) {
    Request request = ask("Hello", noisy(100));
    request.options.tenant = tenant;
    return engine.submit(request).wait().accepted_tokens;
  };
  CHECK(accepted_for("ann") < 3);
  CHECK(accepted_for("bob") < 3);
  CHECK((accepted_for("ann") >= 3) == prefix_cache);
}

TEST_CASE("a draft model that fails costs a reply nothing") {
  const auto backend = std::make_shared<HookedBackend>();
  // The prompt and a step without drafts come before the draft model's first pass.
  backend->before_step = [passes = 0]() mutable {
    return ++passes == 3 ? Status(Error{ErrorCode::io, "unplugged"}) : Status();
  };
  Engine engine = simulated_engine(
      shared_model(), {.backend = backend, .own_thread = false, .draft_model = shared_model()});
  const Request request = ask("Hello", noisy(20));
  require_same(engine.submit(request).wait(), solo(request));
}

TEST_CASE("a draft model that cannot serve is refused") {
  const TempDir folder;
  write_tiny_model(folder.path());
  const Model float_model = unwrap(Model::open(folder.path()));
  const auto refuses = [](const Model& model, const EngineOptions& options, const char* words) {
    require_error(Engine::create(model, options), ErrorCode::invalid_argument, words);
  };
  const Model& model = shared_model();
  refuses(model, {.speculate = false, .draft_model = model}, "needs speculate");
  refuses(model, {.draft_model = model, .draft_kv_memory = 100}, "draft_kv_memory: expected");
  refuses(model, {.draft_model = float_model}, "is a float model");
  refuses(float_model, {.draft_model = model}, "could change the text");

  Engine inexact = simulated_engine(float_model, {.own_thread = false});
  for (int i = 0; i < 2; ++i)
    CHECK(inexact.submit(ask("Hi", noisy(20))).wait().drafted_tokens == 0);

  const auto tokenizer = folder.path() / "tokenizer.json";
  std::string text = read_file(tokenizer);
  for (std::size_t at = 0; (at = text.find("im_start", at)) != std::string::npos;) text[at] = 'I';
  write_file(tokenizer, text);
  unwrap(Quantizer({.effort = Effort::fast}).run(folder.path(), folder.path() / "other.dw"));
  const EngineOptions other{.draft_model = unwrap(Model::open(folder.path() / "other.dw"))};
  refuses(model, other, "other.dw has another vocabulary");
  refuses(model, other, "Im_start");
}

}  // namespace
}  // namespace drywood::test
