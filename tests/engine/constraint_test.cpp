// Constrained replies are those of plain masked sampling, however they are scheduled.
#include <cmath>

#include "drywood/chat.hpp"
#include "drywood/router.hpp"
#include "drywood/runner.hpp"
#include "engine/fixture.hpp"
#include "format/json.hpp"
#include "support/simulated_time.hpp"

namespace drywood::test {
namespace {

const char* const order_schema = R"({"type": "object", "additionalProperties": false,
  "properties": {"quantity_in_stock": {"type": "integer", "minimum": 1, "maximum": 99},
                 "material": {"enum": ["seasoned oak", "green willow"]},
                 "note": {"type": "string", "maxLength": 12}},
  "required": ["quantity_in_stock", "material", "note"]})";

std::vector<Request> constrained_requests() {
  const Constraint constraints[] = {
      Constraint::json_schema(order_schema),
      Constraint::choice({"attack", "attack at dawn", "flee"}),
      Constraint::regex("[a-f]{20}-the very long forced middle-[0-9]{3,30}"),
      Constraint::grammar(R"g(root ::= "(" root{0,1} [a-z]{8} ")")g")};
  const SamplingOptions samplings[] = {
      {.temperature = 0.0F},
      {.temperature = 1.0F, .top_k = 1},
      {.temperature = 1.0F, .top_k = 5},
      {.temperature = 2.0F, .top_k = 0, .top_p = 0.9F, .repetition_penalty = 1.5F}};
  std::vector<Request> requests;
  for (const Constraint& constraint : constraints) {
    for (SamplingOptions sampling : samplings) {
      sampling.seed = requests.size();
      requests.push_back(ask("Order " + std::to_string(requests.size()),
                             {.max_tokens = 250, .sampling = sampling, .constraint = constraint}));
    }
  }
  return requests;
}

/// A host's own loop, which fills the whole mask for every token.
std::vector<Token> masked_sampling(const Model& model, const Request& request) {
  const GenerateOptions& options = request.options;
  Runner runner = unwrap(Runner::create(model, {.backend = unwrap(make_backend({.threads = 1}))}));
  Sequence sequence = unwrap(unwrap(KvCache::create(model)).sequence());
  std::vector<float> logits(model.info().vocabulary);
  Sampler sampler = unwrap(Sampler::create(logits.size(), options.sampling, model.info().sampling));
  Matcher matcher = unwrap(Matcher::create(model.tokenizer(), options.constraint, {{end_of_turn}}));
  std::vector<std::uint64_t> mask(logits.size() / 64 + 1);
  std::vector<Token> reply;
  for (std::vector<Token> next = tokens_of(request.prompt); reply.size() < options.max_tokens;) {
    const ForwardItem item{&sequence, next};
    unwrap(runner.forward({&item, 1}, logits));
    unwrap(matcher.fill_mask(mask));
    for (std::size_t i = 0; i < logits.size(); ++i) {
      if ((mask[i / 64] >> i % 64 & 1) == 0) logits[i] = -INFINITY;
    }
    next = {unwrap(sampler.sample(logits, sequence.tokens()))};
    if (next[0] == end_of_turn) break;
    unwrap(matcher.advance(next[0]));
    reply.push_back(next[0]);
  }
  return reply;
}

TEST_CASE("a constrained reply is that of masked sampling: batched, merged, preempted or drafted") {
  const Model& model = deep_model();
  const std::vector<Request> requests = constrained_requests();
  Engine plain = simulated_engine(model, {.own_thread = false, .speculate = false});
  std::vector<Completion> expected;
  for (const Request& request : requests) {
    expected.push_back(plain.submit(request).wait());
    REQUIRE(expected.back().tokens == masked_sampling(model, request));
  }

  const std::size_t page_bytes = unwrap(KvCache::create(model)).info().page_bytes;
  const EngineOptions setups[] = {{.own_thread = true, .draft_model = shared_model()},
                                  {.kv_memory = 9 * page_bytes, .chunk = 32, .own_thread = false},
                                  {.own_thread = false, .health = {.checks = Checks::strict}}};
  for (const EngineOptions& setup : setups) {
    Engine engine = simulated_engine(model, setup);
    std::vector<Reply> replies;
    for (std::size_t i = 0; i < requests.size() + 2; ++i) {
      replies.push_back(engine.submit(requests[i % requests.size()]));
    }
    for (std::size_t i = 0; i < replies.size(); ++i) {
      require_same(replies[i].wait(), expected[i % requests.size()]);
    }
    const EngineStats stats = engine.stats();
    CHECK(stats.health.arithmetic_faults == 0);
    if (setup.kv_memory) CHECK(stats.preemptions > 0);
    if (!setup.own_thread) CHECK(stats.merged == 2);
  }
}

TEST_CASE("forced text is drafted, and a reply that is complete takes no step for a stop token") {
  Engine engine = simulated_engine(shared_model(), {.own_thread = false});
  const std::string text = "Only this one sentence is allowed, from its first word to its last.";
  const Completion done =
      engine.submit(ask("Go", {.constraint = Constraint::choice({text})})).wait();
  CHECK(done.text == text);
  CHECK(done.finish == Finish::stop);
  CHECK(engine.stats().steps == text.size() - done.accepted_tokens);
  CHECK(engine.stats().steps < text.size() / 3);
}

TEST_CASE("a reply that is cut short says so, and a stop string cannot cut one") {
  Engine engine = make_engine({.own_thread = false});
  const Constraint sentence = Constraint::choice({"One. Two."});
  const Completion cut = engine.submit(ask("Go", {.max_tokens = 4, .constraint = sentence})).wait();
  CHECK(cut.text == "One.");
  CHECK(cut.finish == Finish::length);
  const Completion whole =
      engine.submit(ask("Go", {.max_tokens = 9, .stop = {"."}, .constraint = sentence})).wait();
  CHECK(whole.text == "One. Two.");
  CHECK(whole.finish == Finish::stop);
}

TEST_CASE("a reply that its constraint completes is not taken for a loop") {
  const Completion done =
      make_engine().submit(ask("Go", {.constraint = Constraint::regex("a{512}")})).wait();
  CHECK(done.text == std::string(512, 'a'));
  CHECK(done.finish == Finish::stop);
}

TEST_CASE("a constraint that cannot be enforced is refused before any step") {
  Engine engine = make_engine({.own_thread = false});
  const Constraint remote = Constraint::json_schema(R"({"items": {"$ref": "other.json"}})");
  const Completion refused = engine.submit(ask("Go", {.constraint = remote})).wait();
  REQUIRE_FALSE(refused.status);
  CHECK(refused.status.error().message.find("/items/$ref") != std::string::npos);
  CHECK(engine.stats().steps == 0);
  const GenerateOptions hopeless{.constraint = Constraint::choice({"a"}),
                                 .logit_bias = {{tokens_of("a")[0], -INFINITY}}};
  require_error(engine.submit(ask("Go", hopeless)).wait().status, ErrorCode::invalid_argument,
                "every token is ruled out");
}

TEST_CASE("a chat and a router keep to a constraint") {
  const Engine engine = make_engine();
  const GenerateOptions options{.sampling = {.temperature = 1.0F},
                                .constraint = Constraint::json_schema(order_schema)};
  Router router = unwrap(Router::create({.endpoints = {{.model = "m", .engine = engine}}}));
  for (const Completion& done :
       {Chat(engine).send("Hi", options).wait(), router.submit(ask("Hi", options)).wait()}) {
    REQUIRE(done.finish == Finish::stop);
    const Json order = parse_json(done.text, "reply");
    CHECK(JsonField(order, "reply")["quantity_in_stock"].integer(1, 99) >= 1);
  }
}

}  // namespace
}  // namespace drywood::test
