// What LoRA adapters cost. DRYWOOD_BENCH_ADAPTER names a PEFT folder for DRYWOOD_BENCH_MODEL, which
// tests/adapter/train_adapter.py can make. Each stream opens its own copy, so that a step reads as
// many bytes as with different adapters.
#include <cstdlib>
#include <ctime>

#include "drywood/runner.hpp"
#include "load.hpp"

namespace drywood::bench {
namespace {

double cpu_ms_since(std::clock_t start) {
  return 1000 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

/// Sequences that take their steps together, and the time of each step.
class TimedStreams {
 public:
  TimedStreams(KvCache& cache, const std::vector<Adapter>& adapters, bool by_cpu_time)
      : logits_(adapters.size() * bench_model().info().vocabulary), by_cpu_time_(by_cpu_time) {
    for (const Adapter& adapter : adapters) sequences_.push_back(value_of(cache.sequence(adapter)));
  }

  /// Returns its milliseconds.
  double step(Runner& runner, std::size_t count) {
    const std::vector<Token> tokens = fresh_tokens(count);
    std::vector<ForwardItem> items;
    items.reserve(sequences_.size());
    for (Sequence& sequence : sequences_) items.push_back({&sequence, tokens});
    const Clock::time_point start = Clock::now();
    const std::clock_t cpu_start = std::clock();
    if (const Status status = runner.forward(items, logits_); !status)
      give_up(status.error().message);
    return by_cpu_time_ ? cpu_ms_since(cpu_start) : ms_since(start);
  }

 private:
  std::vector<Sequence> sequences_;
  std::vector<float> logits_;
  bool by_cpu_time_;
};

// The arguments are the streams and the threads. 0 is the default, and 1 is timed by CPU time.
// The two sides take turns, a few steps at a time, so that a change in the machine's load hits
// both.
void adapters(benchmark::State& state) {
  constexpr std::size_t prompt = 128;
  constexpr std::size_t rounds = 8;
  constexpr std::size_t steps = 8;
  const char* folder = std::getenv("DRYWOOD_BENCH_ADAPTER");
  if (folder == nullptr) return state.SkipWithError("set DRYWOOD_BENCH_ADAPTER to a PEFT folder");
  const auto streams = static_cast<std::size_t>(state.range(0));
  const auto threads = static_cast<std::size_t>(state.range(1));
  const Model& model = bench_model();
  std::vector<Adapter> own;
  std::vector<double> loads;
  while (own.size() < streams) {
    const std::clock_t start = std::clock();
    own.push_back(value_of(Adapter::open(model, folder)));
    loads.push_back(cpu_ms_since(start));
  }
  Runner runner = value_of(Runner::create(model, {value_of(make_backend({.threads = threads}))}));
  KvCache cache = value_of(KvCache::create(model, {.memory = std::size_t{1} << 30}));
  TimedStreams(cache, {Adapter()}, false).step(runner, 1);  // The first pass verifies the weights.
  TimedStreams plain(cache, std::vector<Adapter>(streams), threads == 1);
  TimedStreams adapted(cache, own, threads == 1);
  std::vector<double> plain_ms;
  std::vector<double> adapted_ms;
  while (state.KeepRunning()) {
    const double prefill = plain.step(runner, prompt);
    state.counters["prefill_share"] = prefill / adapted.step(runner, prompt);
    for (std::size_t round = 0; round < rounds; ++round) {
      for (std::size_t i = 0; i < steps; ++i) plain_ms.push_back(plain.step(runner, 1));
      for (std::size_t i = 0; i < steps; ++i) adapted_ms.push_back(adapted.step(runner, 1));
    }
  }
  state.counters["open_ms"] = percentile(loads, 0.5);
  state.counters["adapter_MB"] = static_cast<double>(own[0].bytes()) / 1e6;
  state.counters["plain_step_ms"] = percentile(plain_ms, 0.5);
  state.counters["adapted_step_ms"] = percentile(adapted_ms, 0.5);
  state.counters["decode_share"] = percentile(plain_ms, 0.5) / percentile(adapted_ms, 0.5);
}
BENCHMARK(adapters)->ArgsProduct({{8, 1}, {0, 1}})->Apply(once);

}  // namespace
}  // namespace drywood::bench
