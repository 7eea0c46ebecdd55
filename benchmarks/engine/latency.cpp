// Time to the first token, and what a long prompt does to running streams.
#include <algorithm>
#include <random>
#include <thread>

#include "load.hpp"

namespace drywood::bench {
namespace {

// From submission until the host has the token, in 20 samples.
void first_token(benchmark::State& state) {
  // Shared by the whole sweep, so that the prefix is computed once.
  static Engine engine = warm_engine();
  static const std::vector<Token> whole_prefix = fresh_tokens(1024);
  const std::vector<Token> prefix(whole_prefix.begin(), whole_prefix.begin() + state.range(0));
  const auto fresh = static_cast<std::size_t>(state.range(1));
  run_all(engine, {request(fresh_tokens(1, prefix), 1)});
  const Streams streams(engine, static_cast<std::size_t>(state.range(2)));

  std::mt19937 random(1);
  std::vector<double> times;
  while (state.KeepRunning()) {
    while (times.size() < 20) {
      // So that requests arrive at any point of a step.
      std::this_thread::sleep_for(std::chrono::milliseconds(random() % 50));
      times.push_back(run_all(engine, {request(fresh_tokens(fresh, prefix), 1)}));
    }
  }
  state.counters["p50_ms"] = percentile(times, 0.5);
  state.counters["p95_ms"] = percentile(times, 0.95);
}
BENCHMARK(first_token)
    ->Apply(once)
    ->ArgNames({"cached", "new", "streams"})
    ->ArgsProduct({{0}, {32, 48, 64, 128, 192}, {0}})
    ->ArgsProduct({{0}, {32}, {8}})
    ->ArgsProduct({{1024}, {32}, {4, 8, 16}});

// How many steps that ended after the cancellation still computed some of the prompt. It is too
// high if steps are shorter than the millisecond between looks.
double steps_until_cancelled(Engine& engine) {
  const std::uint64_t idle_prefill = engine.stats().prefill_tokens;
  Reply reply = engine.submit(request(fresh_tokens(4096), 1));
  while (engine.stats().prefill_tokens == idle_prefill)
    std::this_thread::sleep_for(Milliseconds(1));
  EngineStats seen = engine.stats();
  const std::uint64_t at_cancel = seen.steps;
  reply.cancel();
  std::uint64_t last_with_prefill = at_cancel;
  while (seen.steps < at_cancel + 5) {
    std::this_thread::sleep_for(Milliseconds(1));
    const EngineStats now = engine.stats();
    if (now.prefill_tokens != seen.prefill_tokens) last_with_prefill = now.steps;
    seen = now;
  }
  return static_cast<double>(last_with_prefill - at_cancel);
}

// A prompt of 4,096 tokens alone, and then among 4 streams with a step target of 100 ms.
void long_prompt(benchmark::State& state) {
  const EngineOptions options{.step_target = Milliseconds(100)};
  while (state.KeepRunning()) {
    // An engine of its own, so that the second one has seen no long context before.
    Engine solo_engine = warm_engine(options);
    const double solo = run_all(solo_engine, {request(fresh_tokens(4096), 1)});

    Engine engine = warm_engine(options);
    Streams streams(engine, 4);
    streams.take_gaps();
    const double shared = run_all(engine, {request(fresh_tokens(4096), 1)});
    const std::vector<double> gaps = streams.take_gaps();
    double cancel_steps = 0;
    for (int i = 0; i < 5; ++i)
      cancel_steps = std::max(cancel_steps, steps_until_cancelled(engine));

    state.counters["solo_s"] = solo / 1000;
    state.counters["slowdown"] = shared / solo;
    state.counters["gap_p50_ms"] = percentile(gaps, 0.5);
    state.counters["gap_p99_ms"] = percentile(gaps, 0.99);
    state.counters["gap_max_ms"] = percentile(gaps, 1);
    state.counters["cancel_steps"] = cancel_steps;
  }
}
BENCHMARK(long_prompt)->Apply(once);

}  // namespace
}  // namespace drywood::bench
