// The engine on models with recurrent layers, whose states cannot be cut at any position.
#include "drywood/chat.hpp"
#include "health/fixture.hpp"
#include "store/fixture.hpp"
#include "support/counting_backend.hpp"

namespace drywood::test {
namespace {

Model recurrent_model() {
  return tiny_model(tiny_variant(GENERATE("qwen3.5", "lfm2-moe", "granite-mamba")));
}

Engine stepped(const Model& model, EngineOptions options = {}) {
  options.threads = 1;
  options.own_thread = false;
  return unwrap(Engine::create(model, options));
}

Completion cold(const Model& model, const Request& request) {
  return stepped(model, {.prefix_cache = false, .speculate = false}).submit(request).wait();
}

Request random_request(std::size_t tokens, std::size_t reply, std::uint64_t seed) {
  Request request{.tokens = Random(seed).tokens(tokens, 259), .options = sampled(reply, seed)};
  std::ranges::replace(request.tokens, end_of_turn, 3);
  return request;
}

TEST_CASE("a second request on a system prompt of 100 tokens starts from its state") {
  const Model model = recurrent_model();
  Engine engine = stepped(model);
  const auto asking = [](char letter) -> Request {
    return {.messages = {{"system", std::string(91, 's')}, {"user", std::string(70, letter)}},
            .options = sampled(5)};
  };
  unwrap(engine.submit(asking('a')).wait().status);
  const Completion second = engine.submit(asking('b')).wait();
  require_same(second, cold(model, asking('b')));
  CHECK(second.cached_tokens == 96);
}

TEST_CASE("where raw prompts have parted once, the next one finds a state") {
  const Model model = tiny_model(tiny_variant("qwen3.5"));
  Engine engine = stepped(model);
  std::vector<std::size_t> cached;
  for (const Token different : {10, 11, 12, 12}) {
    Request request = random_request(200, 2, 1);
    request.tokens[70] = different;
    const Completion found = engine.submit(request).wait();
    require_same(found, cold(model, request));
    cached.push_back(found.cached_tokens);
  }
  CHECK(cached == std::vector<std::size_t>{0, 0, 64, 192});
}

TEST_CASE("with a template that drops old reasoning, a turn computes only what is new") {
  const auto data = test_data();
  if (!data) return;
  TinyConfig config = tiny_variant("qwen3.5");
  config.chat_template = read_file(*data / "newer-families/qwen3.5-0.8b/chat_template.jinja");
  const Model model = tiny_model(config);
  Engine engine = stepped(model);
  Request request{.options = sampled(90)};
  std::size_t settled = 0;  // The tokens of the last prompt, up to the end of its last message.
  for (std::size_t turn = 0; turn < 10; ++turn) {
    request.messages.push_back({"user", std::string(20 + 7 * turn, 'u')});
    const Completion found = engine.submit(request).wait();
    unwrap(found.status);
    CHECK(found.cached_tokens + 32 > settled);
    if (turn == 9) require_same(found, cold(model, request));
    settled =
        found.prompt_tokens - tokens_of("\n<|im_start|>assistant\n<think>\n\n</think>\n\n").size();
    request.messages.push_back(
        {.role = "assistant", .content = std::string(45, 'a'), .reasoning = std::string(50, 'r')});
  }
  CHECK(settled > 1000);
}

TEST_CASE("recurrent requests that share a prefix and preempt each other end as they would alone") {
  const Model model = recurrent_model();
  const KvCacheInfo info = unwrap(KvCache::create(model)).info();
  const std::size_t pages = GENERATE_COPY(info.state_pages + 7, 2 * info.state_pages + 9);
  Engine engine = stepped(model, {.kv_memory = pages * info.page_bytes, .chunk = 40});
  std::vector<Request> requests(3, random_request(70, 150, 1));
  std::vector<Reply> replies;
  for (Request& request : requests) {
    request.options.sampling.seed = replies.size();
    replies.push_back(engine.submit(request));
  }
  for (std::size_t i = 0; i < replies.size(); ++i) {
    require_same(replies[i].wait(), cold(model, requests[i]));
  }
  CHECK((engine.stats().preemptions > 0) == (pages > 2 * info.state_pages));
  CHECK(engine.stats().used_pages == 0);
}

TEST_CASE("a rejected draft changes no bit, and no token is computed again") {
  const Model model = recurrent_model();
  const auto backend = std::make_shared<CountingBackend>();
  Engine engine = stepped(model, {.backend = backend, .health = {.audit_share = 0}});
  // The lookup drafter guesses from the two letters before, which is right about half the time.
  Request request = ask("abbabaabbbaababb", sampled(300));
  for (const Token letter : tokens_of("ab")) request.options.logit_bias.push_back({letter, 100});
  request.options.logit_bias.back().bias = 96;
  const Completion found = engine.submit(request).wait();
  require_same(found, cold(model, request));
  const EngineStats stats = engine.stats();
  const std::size_t rejected = stats.drafted_tokens - stats.accepted_tokens;
  CHECK(backend->rows[&Access::impl(model)->weights.layers[0].output] ==
        found.prompt_tokens + found.tokens.size() - 1 + rejected);
}

TEST_CASE("a recurrent model drafts for itself") {
  const Model model = tiny_model(tiny_variant("qwen3.5"));
  const Request request = random_request(80, 120, 1);
  require_same(stepped(model, {.draft_model = model}).submit(request).wait(), cold(model, request));
}

TEST_CASE("audits pass on sound states, and strict checks mend a fault in any of them") {
  class FaultyRecurrence final : public WrappedBackend {
   public:
    std::size_t calls_left = SIZE_MAX;
    Status convolve(const ConvolutionOp& op) override {
      Status status = inner().convolve(op);
      if (calls_left-- == 0) std::fill_n(op.out, op.channels, 3.0F);
      return status;
    }
  };
  const Model model = recurrent_model();
  const Request request = random_request(150, 70, 1);
  const Completion expected = cold(model, request);
  Engine audited = stepped(model, {.health = {.audit_share = 1}});
  require_same(audited.submit(request).wait(), expected);
  CHECK(audited.stats().health.arithmetic_faults == 0);

  const auto backend = std::make_shared<FaultyRecurrence>();
  const auto faults_with = [&](std::size_t calls) {
    backend->calls_left = calls;
    Engine engine = stepped(model, {.backend = backend,
                                    .chunk = 100,
                                    .step_target = std::chrono::hours(1),
                                    .speculate = false,
                                    .health = {.checks = Checks::strict}});
    require_same(engine.submit(request).wait(), expected);
    require_same(engine.submit(request).wait(), expected);
    return engine.stats().health.arithmetic_faults;
  };
  CHECK(faults_with(SIZE_MAX) == 0);
  CHECK(faults_with(0) == 1);
  CHECK(faults_with(60) == 1);
}

TEST_CASE("strict checks notice a damaged state, and cache none that no audit has covered") {
  class StateDamage final : public WrappedBackend {
   public:
    bool in_source = false;  ///< Damages the state that a prompt's next chunk starts from.
    bool in_replay = false;  ///< Damages the state that a replay moves up.
    Status recur(const RecurrenceOp& op) override {
      const StateRun& run = op.runs[0];
      const auto damage = [&](std::byte* const* pages) {
        *reinterpret_cast<float*>(pages[op.slices[0].page] + op.slices[0].offset) = 1000;
      };
      if (run.replayed != 0 && std::exchange(in_source, false)) damage(run.pages);
      Status status = inner().recur(op);
      if (run.rows == run.replayed && std::exchange(in_replay, false)) damage(run.saves[0].pages);
      return status;
    }
  };
  const Model model = tiny_model(tiny_variant("qwen3.5"));
  const auto backend = std::make_shared<StateDamage>();
  Engine engine = stepped(model, {.backend = backend,
                                  .chunk = 128,
                                  .step_target = std::chrono::hours(1),
                                  .speculate = false,
                                  .health = {.checks = Checks::strict, .scrub_share = 0}});
  Request request = random_request(250, 4, 1);
  backend->in_source = true;
  require_same(engine.submit(request).wait(), cold(model, request));
  CHECK(engine.stats().health.page_faults == 1);

  request = random_request(20, 70, 2);
  const std::vector<Token> reply = cold(model, request).tokens;
  backend->in_replay = true;
  Reply cancelled = engine.submit(request);
  while (backend->in_replay) REQUIRE(engine.step());
  cancelled.cancel();
  request.tokens.insert(request.tokens.end(), reply.begin(), reply.begin() + 20);
  require_same(engine.submit(request).wait(), cold(model, request));
}

TEST_CASE("a chat's state travels in its snapshot and through a store") {
  const Model model = recurrent_model();
  const auto store = std::make_shared<MemoryStore>();
  const std::string question(150, 'q');
  std::vector<std::byte> snapshot;
  Completion expected;
  {
    const Engine engine = unwrap(Engine::create(model, patient(store)));
    Chat chat(engine);
    unwrap(chat.send(question, sampled(1)).wait().status);
    snapshot = unwrap(chat.save());
    expected = chat.send("And?", sampled(9)).wait();
  }
  const Engine fresh = stepped(model);
  const Completion restored =
      unwrap(Chat::restore(fresh, snapshot)).send("And?", sampled(9)).wait();
  require_same(restored, expected);
  CHECK(restored.cached_tokens >= 128);

  const Request request{.messages = {{"user", question}}, .options = sampled(9)};
  const Completion fetched = answer(patient(store), request, model);
  require_same(fetched, cold(model, request));
  CHECK(fetched.cached_tokens >= 128);
  // With any one value gone, the answer is still right.
  store->values.erase(store->values.begin());
  require_same(answer(patient(store), request, model), fetched);
}

}  // namespace
}  // namespace drywood::test
