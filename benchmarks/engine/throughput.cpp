// What batching and sharing gain, and what the engine itself costs.
#include <ctime>
#include <thread>

#include "load.hpp"

namespace drywood::bench {
namespace {

struct DecodeRun {
  double tokens_per_second;
  double scheduling_percent;
};

// Over 32 steps, all of which decode for every client and do nothing else.
DecodeRun decode(Engine& engine, std::size_t clients) {
  const Streams streams(engine, clients);
  const auto after_steps = [&](std::uint64_t count) {
    const std::uint64_t target = engine.stats().steps + count;
    while (engine.stats().steps < target) std::this_thread::sleep_for(Milliseconds(2));
    return engine.stats();
  };
  const EngineStats before = after_steps(1);
  const auto start = Clock::now();
  const EngineStats after = after_steps(32);
  const auto tokens = static_cast<double>(after.generated_tokens - before.generated_tokens);
  return {1000 * tokens / ms_since(start), 100 * (after.scheduling_time - before.scheduling_time) /
                                               (after.compute_time - before.compute_time)};
}

// Medians of alternating runs.
void batched_decode(benchmark::State& state) {
  Engine engine = warm_engine({.prefix_cache = false, .merge_requests = false});
  std::vector<double> one, eight, ratios, scheduling_one, scheduling_eight;
  while (state.KeepRunning()) {
    for (int round = 0; round < 3; ++round) {
      const DecodeRun alone = decode(engine, 1);
      const DecodeRun together = decode(engine, 8);
      one.push_back(alone.tokens_per_second);
      eight.push_back(together.tokens_per_second);
      ratios.push_back(eight.back() / one.back());
      scheduling_one.push_back(alone.scheduling_percent);
      scheduling_eight.push_back(together.scheduling_percent);
    }
  }
  state.counters["tps_1"] = percentile(one, 0.5);
  state.counters["tps_8"] = percentile(eight, 0.5);
  state.counters["ratio"] = percentile(ratios, 0.5);
  state.counters["scheduling_percent_1"] = percentile(scheduling_one, 0.5);
  state.counters["scheduling_percent_8"] = percentile(scheduling_eight, 0.5);
}
BENCHMARK(batched_decode)->Apply(once);

// Each agent adds 8 tokens of its own to a cold prompt of 1,024, and gets 32. Half of the runs one
// at a time come before the run together, and half after.
void shared_prompt(benchmark::State& state) {
  const std::vector<Token> prompt = fresh_tokens(1024);
  std::vector<Request> agents(8);
  for (Request& agent : agents) agent = request(fresh_tokens(8, prompt), 32);
  Engine plain = warm_engine({.prefix_cache = false});
  Engine sharing = warm_engine();
  double serial = 0;
  double together = 0;
  while (state.KeepRunning()) {
    for (std::size_t i = 0; i < agents.size(); ++i) {
      if (i == agents.size() / 2) together = run_all(sharing, agents);
      serial += run_all(plain, {agents[i]});
    }
  }
  state.counters["serial_s"] = serial / 1000;
  state.counters["together_s"] = together / 1000;
  state.counters["ratio"] = serial / together;
}
BENCHMARK(shared_prompt)->Apply(once);

// Requests of one token in and one out, which is the least compute for a request's scheduling.
void queue_length(benchmark::State& state) {
  Engine engine = warm_engine({.merge_requests = false, .own_thread = false});
  const auto microseconds_each = [&](std::size_t count) {
    std::vector<Request> requests(count);
    for (Request& each : requests) each = request(fresh_tokens(1), 1);
    const Milliseconds before = engine.stats().scheduling_time;
    run_all(engine, requests);
    return 1000 * (engine.stats().scheduling_time - before).count() / static_cast<double>(count);
  };
  double short_queue = 0;
  double long_queue = 0;
  while (state.KeepRunning()) {
    short_queue = microseconds_each(100) / 2;
    long_queue = microseconds_each(1000);
    short_queue += microseconds_each(100) / 2;
  }
  state.counters["us_per_request_100"] = short_queue;
  state.counters["us_per_request_1000"] = long_queue;
  state.counters["ratio"] = long_queue / short_queue;
}
BENCHMARK(queue_length)->Apply(once);

void idle(benchmark::State& state) {
  const Engine engine = warm_engine();
  std::this_thread::sleep_for(Milliseconds(100));  // Workers spin briefly before they sleep.
  const std::clock_t before = std::clock();
  while (state.KeepRunning()) std::this_thread::sleep_for(std::chrono::seconds(1));
  state.counters["cpu_ms"] = 1000 * static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC;
}
BENCHMARK(idle)->Apply(once);

}  // namespace
}  // namespace drywood::bench
