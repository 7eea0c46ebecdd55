// Whether chats stay with the engine that has read them.
#include "engine/fixture.hpp"
#include "router/balancer.hpp"
#include "router/fleet.hpp"
#include "router/mock.hpp"
#include "support/random.hpp"
#include "support/simulated_time.hpp"

namespace drywood::test {
namespace {

// Six chats of six turns, three turns at a time in a seeded order. Returns all that was said.
std::string hold_chats(const std::function<Reply(Request)>& submit) {
  Random random(1);
  std::vector<std::vector<Message>> chats(6, {{"system", "Be brief."}});
  std::string said;
  for (int wave = 0; wave < 12; ++wave) {
    for (std::size_t i = chats.size(); wave % 2 == 0 && i > 1; --i) {
      chats[i - 1].swap(chats[random.below(i)]);
    }
    const auto speakers = std::span(chats).subspan(wave % 2 == 0 ? 0 : 3, 3);
    std::vector<Reply> replies;
    for (std::vector<Message>& chat : speakers) {
      std::string words(120, ' ');
      for (char& letter : words) letter = static_cast<char>('a' + random.below(26));
      chat.push_back({"user", words});
      replies.push_back(submit({.messages = chat, .options = sampled(12)}));
    }
    for (std::size_t i = 0; i < replies.size(); ++i) {
      unwrap(replies[i].wait().status);
      speakers[i].push_back({"assistant", replies[i].wait().text});
      said += replies[i].wait().text;
    }
  }
  return said;
}

Router router_over(const Engine& first, const Engine& second) {
  return unwrap(Router::create(
      {.endpoints = {{.model = "m", .engine = first}, {.model = "m", .engine = second}}}));
}

TEST_CASE("two engines behind a balancer avoid most of what they read twice taking turns") {
  const auto read_by = [](const std::vector<Engine>& engines) {
    return engines[0].stats().prefill_tokens + engines[1].stats().prefill_tokens;
  };
  const auto two_engines = [] {
    return std::vector{make_engine({.own_thread = false}), make_engine({.own_thread = false})};
  };
  std::vector<Engine> turns = two_engines();
  std::size_t turn = 0;
  const std::string said =
      hold_chats([&](Request request) { return turns[turn++ % 2].submit(std::move(request)); });

  // A first text takes a millisecond for each token read. By a real clock, an engine that was held
  // up would rightly be passed over.
  std::vector<Engine> routed = two_engines();
  router::Balancer balancer(2, {3, 1000});
  const auto balance = [&](Request request) {
    const router::PromptHashes prompt(request);
    auto sent = balancer.choose(prompt, {true, true}, 0).value_or(router::Assignment{.replica = 2});
    request.options.on_done = [&balancer, prompt, sent](const Completion& reply) mutable {
      const auto now = static_cast<Time>(reply.prompt_tokens - reply.cached_tokens);
      balancer.first_text(sent, now);
      balancer.remember(sent.replica, prompt, reply, now);
      balancer.end(sent, router::AttemptResult::answered, now);
    };
    return routed.at(sent.replica).submit(std::move(request));
  };
  REQUIRE(hold_chats(balance) == said);

  Engine alone = make_engine();  // It reads nothing twice.
  hold_chats([&](Request request) { return alone.submit(std::move(request)); });
  const std::uint64_t least = alone.stats().prefill_tokens;
  REQUIRE(read_by(routed) < least + (read_by(turns) - least) / 2);
  for (const Engine& engine : routed) REQUIRE(engine.stats().finished >= 6);

  Router router = router_over(make_engine(), make_engine());
  REQUIRE(hold_chats([&](Request request) { return router.submit(std::move(request)); }) == said);
}

// The simulated engines are slower than the balancer assumes, so the one that has not been timed
// seems faster than the one that served the first turn. Only the prefix keeps the chat there.
TEST_CASE("a router sends each turn of a chat to the engine that has the ones before") {
  const auto clock = std::make_shared<SimulatedClock>(false);
  const auto slow = [&] {
    const auto backend = std::make_shared<HookedBackend>();
    backend->before_step = [clock] {
      clock->advance(1000);
      return Status();
    };
    return make_engine({.backend = backend});
  };
  Router router = router::make_router(
      {.endpoints = {{.model = "m", .engine = slow()}, {.model = "m", .engine = slow()}}}, clock);
  std::vector<Message> chat{{"system", std::string(1000, 's')}};
  std::size_t known = 0;
  for (int turn = 0; turn < 4; ++turn) {
    chat.push_back({"user", "Go on."});
    const Completion reply = router.submit({.messages = chat, .options = sampled(4)}).wait();
    unwrap(reply.status);
    REQUIRE(reply.cached_tokens >= known);
    known = reply.prompt_tokens;
    chat.push_back({"assistant", reply.text});
  }
}

}  // namespace
}  // namespace drywood::test
