// Pausing and resuming replies.
#include "engine/fixture.hpp"

namespace drywood::test {
namespace {

void take_steps(Engine& engine, int count) {
  for (; count > 0; --count) engine.step();
}

TEST_CASE("a paused reply takes no steps, gives up its place, and goes on with the same text") {
  Engine engine = make_engine({.max_running = 1, .own_thread = false, .speculate = false});
  Reply paused = engine.submit(ask("Dry wood", sampled(80)));
  take_steps(engine, 40);
  paused.pause();
  const EngineStats before = engine.stats();
  take_steps(engine, 5);
  CHECK_FALSE(engine.step());
  CHECK(engine.stats().steps == before.steps);

  unwrap(engine.submit(ask("Wet wood", sampled(3))).wait().status);
  const std::uint64_t prefilled = engine.stats().prefill_tokens;
  CHECK_FALSE(paused.done());
  paused.resume();
  require_same(paused.wait(), solo(ask("Dry wood", sampled(80))));
  CHECK(engine.stats().prefill_tokens == prefilled);
  CHECK(engine.stats().preemptions == 0);
}

TEST_CASE("merged replies rest only while all are paused") {
  Engine engine = make_engine({.own_thread = false, .speculate = false});
  const auto steps_on = [&] {
    const std::uint64_t before = engine.stats().steps;
    take_steps(engine, 2);
    return engine.stats().steps != before;
  };
  Reply first = engine.submit(ask("Dry wood", sampled(80)));
  first.pause();
  CHECK_FALSE(steps_on());
  Reply second = engine.submit(ask("Dry wood", sampled(80)));
  CHECK(steps_on());
  CHECK(engine.stats().merged == 1);
  second.cancel();
  CHECK_FALSE(steps_on());
  first.resume();
  require_same(first.wait(), solo(ask("Dry wood", sampled(80))));
}

TEST_CASE("a paused reply still meets its deadline") {
  Engine engine = make_engine({.own_thread = false});
  GenerateOptions options = sampled(2000);
  options.deadline = Milliseconds(30);
  Reply reply = engine.submit(ask("Dry wood", options));
  reply.pause();
  require_error(reply.wait().status, ErrorCode::deadline_exceeded, "deadline");
  CHECK(engine.stats().steps == 0);
}

}  // namespace
}  // namespace drywood::test
