// What a request can do to its logits, and what it can learn of them.
#include <cmath>
#include <set>

#include "drywood/router.hpp"
#include "drywood/runner.hpp"
#include "engine/fixture.hpp"
#include "format/json.hpp"
#include "sampling/logprob.hpp"
#include "support/files.hpp"
#include "support/random.hpp"

namespace drywood::test {
namespace {

/// The log-probability of each token but the first, from a runner.
std::vector<TokenLogprob> logprobs_by_hand(const Model& model, const std::vector<Token>& tokens) {
  const std::size_t vocabulary = model.info().vocabulary;
  Sequence sequence = unwrap(unwrap(KvCache::create(model)).sequence());
  const ForwardItem item{&sequence, tokens, tokens.size()};
  std::vector<float> logits(tokens.size() * vocabulary);
  unwrap(unwrap(Runner::create(model)).forward({&item, 1}, logits));
  std::vector<TokenLogprob> found;
  for (std::size_t i = 1; i < tokens.size(); ++i) {
    const LogSoftmax row({logits.data() + (i - 1) * vocabulary, vocabulary});
    found.push_back({tokens[i], row(tokens[i])});
  }
  return found;
}

TEST_CASE("a bias, a minimum length and the host's processor steer a reply") {
  const Token x = tokens_of("x")[0];
  CHECK(solo(ask("Go", {.max_tokens = 3, .logit_bias = {{x, 100}}})).text == "xxx");
  const std::vector<LogitBias> eager{{end_of_turn, 100}, {x, 50}};
  CHECK(solo(ask("Go", {.logit_bias = eager})).text.empty());
  CHECK(solo(ask("Go", {.logit_bias = eager, .min_tokens = 4})).text == "xxxx");

  const auto count_up = [](std::span<float> logits, std::span<const Token> context) {
    logits[static_cast<std::size_t>(context.back()) + 1] = 1000;
  };
  CHECK(solo(ask("a", {.max_tokens = 4, .process_logits = count_up})).text == "bcde");
  const auto boom = [](std::span<float>, std::span<const Token>) {
    throw std::runtime_error("boom");
  };
  require_error(solo(ask("a", {.process_logits = boom})).status, ErrorCode::invalid_argument,
                "boom");
  require_error(solo(ask("a", {.logit_bias = {{259, 1}}})).status, ErrorCode::invalid_argument,
                "logit_bias");
  require_error(solo(ask("a", {.logit_bias = {{5, NAN}}})).status, ErrorCode::invalid_argument,
                "logit_bias");
}

TEST_CASE("requests with a host's processor are not merged, and it ends with its reply") {
  Engine engine = make_engine();
  Router router = unwrap(Router::create({.endpoints = {{.model = "m", .engine = engine}}}));
  const auto always = [](char letter, const std::shared_ptr<int>& held, std::size_t max_tokens) {
    const auto token = static_cast<std::size_t>(tokens_of({&letter, 1})[0]);
    const auto process = [token, held](std::span<float> logits, std::span<const Token>) {
      logits[token] = 1000;
    };
    return ask("Go", {.max_tokens = max_tokens, .process_logits = process});
  };
  const auto held = std::make_shared<int>();
  Reply first = router.submit(always('a', held, 3));
  CHECK(router.submit(always('b', held, 3)).wait().text == "bbb");
  CHECK(first.wait().text == "aaa");
  engine.submit(always('c', held, 2000)).next();
  CHECK(held.use_count() == 1);
}

TEST_CASE("frequency and presence penalties count only the reply") {
  const auto level = [](Token token) { return std::vector<LogitBias>{{token, 1000}}; };
  const Token x = tokens_of("x")[0];
  const auto logit_of_x = [&](const SamplingOptions& sampling) {
    std::vector<float> seen;
    const auto record = [&](std::span<float> logits, std::span<const Token> context) {
      seen.resize(context.size() - 2);
      seen.back() = logits[static_cast<std::size_t>(x)];
    };
    solo(ask(
        "xxx",
        {.max_tokens = 4, .sampling = sampling, .logit_bias = level(x), .process_logits = record}));
    return seen;
  };
  const std::vector<float> plain = logit_of_x({});
  const std::vector<float> penalized =
      logit_of_x({.frequency_penalty = 0.5F, .presence_penalty = 2.0F});
  const float expected[] = {0, 2.5F, 3, 3.5F};
  for (std::size_t i = 0; i < 4; ++i) CHECK(std::abs(plain[i] - penalized[i] - expected[i]) < 1e-3);
}

TEST_CASE("the likeliest tokens stream with each token, through a router too") {
  const Engine engine = make_engine();
  Router router = unwrap(Router::create({.endpoints = {{.model = "m", .engine = engine}}}));
  const Request request = ask("Go", {.max_tokens = 20, .ignore_eos = true, .top_logprobs = 5});
  const Completion expected = solo(request);
  Reply reply = router.submit(request);
  std::vector<std::vector<TokenLogprob>> streamed;
  std::size_t texts = 0;
  for (std::size_t index = 0;; ++index) {
    const ReplyEvent event = reply.event(index).value();
    if (event.kind == ReplyEvent::Kind::end) break;
    if (event.kind == ReplyEvent::Kind::text) {
      REQUIRE(++texts <= streamed.size() + 1);
      continue;
    }
    REQUIRE(event.top_logprobs.size() == 5);
    CHECK(event.top_logprobs[0] == TokenLogprob{event.token, event.logprob});
    CHECK(std::ranges::is_sorted(event.top_logprobs, std::greater(), &TokenLogprob::logprob));
    streamed.emplace_back(event.top_logprobs.begin(), event.top_logprobs.end());
  }
  CHECK(streamed.size() == 20);
  CHECK(streamed == expected.top_logprobs);
  CHECK(reply.wait().top_logprobs == expected.top_logprobs);
  require_error(solo(ask("Go", {.top_logprobs = 21})).status, ErrorCode::invalid_argument, "20");
}

TEST_CASE("a prompt's log-probabilities are the same whether it is cached, cut up or preempted") {
  const Model model = tiny_model(tiny_variant(GENERATE("plain", "gemma3")));
  const std::size_t page_bytes = unwrap(KvCache::create(model)).info().page_bytes;
  Engine engine = unwrap(
      Engine::create(model, {.threads = 1,
                             .kv_memory = 20 * page_bytes,
                             .chunk = 40,
                             .own_thread = false,
                             .health = {.checks = GENERATE(Checks::standard, Checks::strict)}}));
  Random random(1);
  const std::vector<Token> tokens = random.tokens(200, 259);
  const std::vector<TokenLogprob> all = logprobs_by_hand(model, tokens);
  for (int round = 0; round < 2; ++round) {
    std::vector<std::pair<std::size_t, Reply>> replies;
    for (const std::size_t count : {1, 1, 31, 32, 33, 150, 199, 5000}) {
      GenerateOptions options = sampled(random.below(3), 1);
      options.top_logprobs = 2;
      options.prompt_logprobs = count;
      options.priority = static_cast<int>(replies.size());
      replies.emplace_back(count, engine.submit({.tokens = tokens, .options = options}));
      engine.step();
    }
    for (auto& [count, reply] : replies) {
      const Completion& done = reply.wait();
      unwrap(done.status);
      const auto last = std::span(all).last(std::min(count, all.size()));
      REQUIRE(std::ranges::equal(done.prompt_logprobs, last));
      REQUIRE(done.prompt_top_logprobs.size() == last.size());
    }
  }
}

TEST_CASE("a float model's log-probabilities are those of transformers") {
  const TempDir folder;
  write_tiny_model(folder.path());
  Engine engine = unwrap(Engine::create(unwrap(Model::open(folder.path())), {.threads = 1}));
  const Json golden = read_json_file("engine/logprobs.json");
  const JsonField root(golden, "logprobs.json");
  const std::string prompt = root["prompt"].string();
  const Completion done =
      engine.submit(ask(prompt, {.max_tokens = 0, .prompt_logprobs = SIZE_MAX})).wait();
  const auto expected = root["prompt_logprobs"].items();
  REQUIRE(done.prompt_logprobs.size() == expected.size());
  for (std::size_t i = 0; i < expected.size(); ++i) {
    CHECK(std::abs(done.prompt_logprobs[i].logprob - expected[i].number()) < 1e-4);
  }
  for (const auto& [label, score] : root["scores"].object()) {
    CHECK(std::abs(unwrap(engine.score(prompt, {label}))[0] - *score.get<double>()) < 1e-3);
  }
}

TEST_CASE("scoring many labels, and asking for many replies, computes the prompt once") {
  Engine engine = make_engine({.max_running = 8, .max_queued = 0, .own_thread = false});
  const std::string prompt(GENERATE(20, 64, 65, 500), 'p');
  std::vector<std::string> labels;
  for (char letter = 'a'; letter < 'u'; ++letter) labels.emplace_back(3, letter);
  const std::vector<double> scores = unwrap(engine.score(prompt, labels));
  CHECK(engine.stats().prefill_tokens == prompt.size() - 1 + labels.size() * 4);
  for (const std::size_t i : {0, 19}) {
    const auto all = logprobs_by_hand(shared_model(), tokens_of(prompt + labels[i]));
    double sum = 0;
    for (const TokenLogprob& token : std::span(all).last(3)) sum += token.logprob;
    CHECK(scores[i] == sum);
  }
  require_error(engine.score(prompt, {"a", ""}), ErrorCode::invalid_argument, "continuation 2");

  Engine fresh = make_engine({.own_thread = false});
  std::vector<Reply> replies = unwrap(fresh.submit(ask(prompt, sampled(5, 7)), 6));
  for (std::uint64_t i = 0; i < 6; ++i) {
    require_same(replies[i].wait(), solo(ask(prompt, sampled(5, 7 + i))));
  }
  CHECK(fresh.stats().prefill_tokens == prompt.size() + 5);
  require_error(fresh.submit(ask(prompt, {}), 0), ErrorCode::invalid_argument, "n: ");
}

}  // namespace
}  // namespace drywood::test
