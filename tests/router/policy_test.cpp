#include <algorithm>
#include <cmath>

#include "router/balancer.hpp"
#include "router/escalator.hpp"
#include "router/simulation.hpp"
#include "support/random.hpp"
#include "support/test.hpp"

namespace drywood::test {
namespace {

using router::AttemptResult;
using router::block_bytes;
using router::PromptHashes;

PromptHashes hashes_of(std::string prompt, std::string tenant = {}) {
  return PromptHashes({.prompt = std::move(prompt), .options = {.tenant = std::move(tenant)}});
}

struct Pair {
  router::Balancer balancer{2, {3, 1000}};

  router::Assignment send(const PromptHashes& prompt,
                          const std::vector<bool>& eligible = {true, true}, Time now = 0) {
    return balancer.choose(prompt, eligible, now).value_or(router::Assignment{.replica = 2});
  }
  /// Where the prompt goes, which is then no longer in flight.
  std::size_t choice(const PromptHashes& prompt, Time now = 0) {
    const router::Assignment sent = send(prompt, {true, true}, now);
    balancer.end(sent, AttemptResult::declined, now);
    return sent.replica;
  }
};

}  // namespace

TEST_CASE("the prefix memory agrees with a list of prefixes") {
  constexpr std::size_t capacity = 12;
  Random random(1);
  router::PrefixTracker memory;
  std::vector<std::string> prefixes;  // A letter for each block; the most recent last.
  for (int i = 0; i < 500; ++i) {
    std::string letters;
    std::string prompt;
    for (std::size_t blocks = random.below(16); blocks > 0; --blocks) {
      letters += random.below(5) == 0 ? 'a' : 'b';
      prompt.append(block_bytes, letters.back());
    }
    std::size_t known = 0;
    while (known < letters.size() && std::ranges::count(prefixes, letters.substr(0, known + 1))) {
      ++known;
    }
    const PromptHashes hashes = hashes_of(prompt + "tail");
    REQUIRE(memory.known_bytes(hashes) == known * block_bytes);
    REQUIRE(memory.known_bytes(hashes_of(prompt, "other tenant")) == 0);
    memory.remember(hashes, capacity);
    for (; !letters.empty(); letters.pop_back()) {
      std::erase(prefixes, letters);
      prefixes.push_back(letters);
    }
    while (prefixes.size() > capacity) prefixes.erase(prefixes.begin());
  }
}

TEST_CASE("a prompt with its reply is a prefix of the next turn") {
  const std::string words(300, 'w');
  PromptHashes turn({.messages = {{"user", words}}});
  turn.add_reply({.text = words});
  const PromptHashes next({.messages = {{"user", words}, {"assistant", words}, {"user", words}}});
  REQUIRE(turn.keys().size() == 4);
  REQUIRE(std::equal(turn.keys().begin(), turn.keys().end(), next.keys().begin()));
}

TEST_CASE("a breaker opens, lets one trial through, and doubles its pause up to a limit") {
  router::Breaker breaker(2, 100);
  breaker.fail(false, 0);
  breaker.succeed();
  breaker.fail(false, 0);
  REQUIRE(breaker.allows(0));
  breaker.fail(false, 0);
  breaker.fail(false, 50);
  Time now = 0;
  for (const Time pause : {100, 200, 400, 800, 1600, 3200, 3200}) {
    now += pause;
    REQUIRE_FALSE(breaker.allows(now - 1));
    REQUIRE(breaker.allows(now));
    REQUIRE(breaker.admit());
    REQUIRE_FALSE(breaker.allows(now));
    breaker.end_trial();
    breaker.fail(true, now);
  }
  breaker.succeed();
  REQUIRE(breaker.allows(now));
  REQUIRE_FALSE(breaker.admit());
}

TEST_CASE("a paused replica gets its trial as soon as it is up again, but not for staying up") {
  Pair pair;
  const PromptHashes prompt = hashes_of("short");
  const auto fail_once = [&] {
    pair.balancer.end(pair.send(prompt, {true, false}), AttemptResult::failed, 0);
  };
  for (int i = 0; i < 3; ++i) fail_once();
  pair.balancer.report(0, {});
  REQUIRE_FALSE(pair.balancer.available(0, 0));
  pair.balancer.report_down(0);
  pair.balancer.report(0, {});
  REQUIRE(pair.balancer.available(0, 0));
  fail_once();
  REQUIRE_FALSE(pair.balancer.available(0, 1999));
}

TEST_CASE("an unloaded replica has lost its prefixes, but keeps those sent while it loads") {
  Pair pair;
  const PromptHashes before = hashes_of(std::string(8 * block_bytes, 'b'));
  const PromptHashes during = hashes_of(std::string(8 * block_bytes, 'd'));
  const auto uncached = [&](const PromptHashes& prompt) {
    return pair.send(prompt, {true, false}).tokens;
  };
  const double whole = uncached(before);
  pair.balancer.report_unloaded(0);
  REQUIRE(uncached(during) == whole);
  pair.balancer.report_unloaded(0);
  pair.balancer.report(0, {});
  REQUIRE(uncached(before) == whole);
  REQUIRE(uncached(during) == 0);
}

TEST_CASE("a cached prefix draws a request, until a queue outweighs it") {
  Pair pair;
  const std::string history(4000, 'h');
  REQUIRE(pair.choice(hashes_of(history)) == 0);
  pair.balancer.report(0, {.running = 3, .max_running = 4});
  REQUIRE(pair.choice(hashes_of(history + "more")) == 0);
  REQUIRE(pair.choice(hashes_of(history, "other tenant")) == 1);
  pair.balancer.report(0, {.running = 4, .queued = 8, .max_running = 4});
  REQUIRE(pair.choice(hashes_of(history + "more")) == 1);
}

TEST_CASE("a long new prompt does not join a crowd for the sake of a short shared start") {
  Pair pair;
  const std::string system(1024, 's');
  REQUIRE(pair.choice(hashes_of(system)) == 0);
  pair.balancer.report(0, {.running = 3});
  REQUIRE(pair.choice(hashes_of(system + "short")) == 0);
  REQUIRE(pair.choice(hashes_of(system + std::string(1024, 'q'))) == 1);
}

TEST_CASE("heat, own requests, loading and slowness each send requests elsewhere") {
  Pair pair;
  const PromptHashes prompt = hashes_of("short");
  REQUIRE(pair.choice(prompt) == 0);
  REQUIRE(pair.choice(prompt) == 1);
  SECTION("heat") { pair.balancer.report(0, {.heat = 0.2}); }
  SECTION("own requests") { pair.send(prompt, {true, false}); }
  SECTION("loading") { pair.balancer.report_unloaded(0); }
  SECTION("slowness") {
    for (const bool slow : {true, false}) {
      router::Assignment sent = pair.send(prompt, {slow, !slow});
      pair.balancer.first_text(sent, slow ? 900 : 30);
      pair.balancer.end(sent, AttemptResult::answered, 900);
    }
  }
  for (int i = 0; i < 3; ++i) REQUIRE(pair.choice(prompt, 900) == 1);
}

TEST_CASE("the escalated share holds its target, whatever the confidences and rejections") {
  const double target = GENERATE(0.0, 0.1, 0.5, 0.9, 1.0);
  const int pattern = GENERATE(0, 1, 2, 3);
  Random random(1);
  router::Escalator escalator(target);
  double escalated = 0;
  for (int i = 0; i < 1000; ++i) {
    const double noise = std::abs(random.real());
    const std::array<double, 4> confidences = {noise, 0.5, i / 1000.0, i < 500 ? noise : noise / 9};
    const bool rejected = std::abs(random.real()) < target / 3;
    const bool escalate = escalator.judge(confidences[pattern], rejected);
    if (rejected) REQUIRE(escalate);
    escalated += escalate ? 1 : 0;
  }
  REQUIRE(std::abs(escalated / 1000 - target) <= (target == 0 || target == 1 ? 0 : 0.035));
}

TEST_CASE("on 100 replicas, routing beats round-robin in prefill and in its slowest first tokens") {
  const Simulated routed = simulate(Policy::balancer, 1);
  const Simulated turns = simulate(Policy::round_robin, 1);
  REQUIRE(routed.prefill_tokens * 100 <= turns.prefill_tokens * 60);
  REQUIRE(routed.p99_first_token <= turns.p99_first_token / 2);
}

}  // namespace drywood::test
