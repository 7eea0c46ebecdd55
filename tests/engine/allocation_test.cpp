// What an engine allocates, and what happens when an allocation fails.
#include <atomic>

#include "drywood/chat.hpp"
#include "engine/fixture.hpp"
#include "support/allocator.hpp"
#include "support/simulated_time.hpp"

namespace drywood::test {
namespace {

std::atomic<long> allocations{0};
std::atomic<long> failing_allocation{-1};

}  // namespace

bool allocation_fails() noexcept { return allocations++ == failing_allocation; }

namespace {

TEST_CASE("decoding allocates nothing") {
  const bool own_thread = GENERATE(false, true);
  const auto backend = std::make_shared<HookedBackend>();
  Engine engine = make_engine({.backend = backend, .max_running = 3, .own_thread = own_thread});
  long counted = -1;
  backend->before_step = [&, steps = 0, start = 0L]() mutable {
    if (++steps == 2) start = allocations;
    if (steps == 240) counted = allocations - start;
    return Status();
  };
  // Three streams and one that waits. With threads there is only one, and no callback: the others
  // might be tokenized at any step, and a callback may start one more thread.
  std::vector<Reply> replies;
  replies.reserve(4);
  for (std::uint64_t seed = 0; seed < (own_thread ? 1 : 4); ++seed) {
    GenerateOptions options = sampled(250, seed);
    options.stop = {"never seen"};
    if (!own_thread) options.on_text = [](std::string_view) {};
    replies.push_back(engine.submit(ask("Hello", options)));
  }
  for (Reply& reply : replies) {
    while (!reply.next().empty()) {
    }
  }
  CHECK(counted == 0);
}

TEST_CASE("drafting allocates nothing") {
  Engine engine =
      simulated_engine(deep_model(), {.own_thread = false, .draft_model = shared_model()});
  Request request = ask("Hello", sampled(200));
  request.options.sampling.temperature = 200;  // The noise decides, so that any model drafts well.
  request.options.sampling.top_k = 0;
  const Reply first = engine.submit(request);
  request.options.sampling.seed = 2;
  const Reply second = engine.submit(request);
  engine.step();
  const long start = allocations;
  while (engine.stats().generated_tokens < 180) engine.step();
  CHECK(allocations == start);
  CHECK(engine.stats().drafted_tokens > 0);
}

TEST_CASE("checks and rests allocate nothing") {
  const HealthOptions health{.checks = GENERATE(Checks::standard, Checks::strict),
                             .max_temperature = 125,
                             .duty = 0.9,
                             .scrub_share = 1,
                             .audit_share = 1};
  Engine engine = make_engine({.own_thread = false, .health = health});
  const Reply reply = engine.submit(ask("Hello", sampled(250)));
  while (engine.stats().generated_tokens == 0) engine.step();
  const long start = allocations;
  const HealthStats before = engine.stats().health;
  while (engine.stats().generated_tokens < 200) engine.step();
  CHECK(allocations == start);
  CHECK(engine.stats().health.audited_tokens > before.audited_tokens);
  CHECK(engine.stats().health.scrub_cycles > before.scrub_cycles);
}

TEST_CASE("whichever allocation fails, a reply is right or out of memory, and the engine goes on") {
  const Request request = ask("Hello", sampled(3));
  const Completion expected = solo(request);
  Engine engine = make_engine({.own_thread = false});
  Chat chat(engine);
  const Completion expected_answer = unwrap(chat.fork()).send("Hi", request.options).wait();
  long failures = 0;
  for (long skip = 0;; ++skip) {
    Request one = request;
    Request two = request;
    one.options.deadline = Milliseconds(1e9);
    Chat forked = unwrap(chat.fork());
    failing_allocation = allocations + skip;
    Reply replies[] = {engine.submit(std::move(one)), engine.submit(std::move(two)),
                       forked.send("Hi", request.options)};
    while (engine.step()) {
    }
    const bool reached = failing_allocation.exchange(-1) < allocations;
    for (Reply& reply : replies) {
      const Completion& found = reply.wait();
      if (found.status) {
        require_same(found, &reply == &replies[2] ? expected_answer : expected);
      } else {
        require_error(found.status, ErrorCode::out_of_memory, "");
        ++failures;
      }
    }
    REQUIRE(unwrap(forked.history()).size() == (replies[2].wait().status ? 2 : 0));
    REQUIRE(engine.stats().used_pages + engine.stats().queued + engine.stats().running == 0);
    if (!reached) break;
  }
  CHECK(failures > 50);
}

}  // namespace
}  // namespace drywood::test
