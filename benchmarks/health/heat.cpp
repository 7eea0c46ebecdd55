// What a duty saves, and how the governor holds a limit in real time.
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <thread>

#include "engine/load.hpp"
#include "support/board.hpp"

namespace drywood::bench {
namespace {

// The cores that the whole process keeps busy. Medians of alternating replies.
void half_duty(benchmark::State& state) {
  Engine engine = warm_engine();
  std::vector<double> cores[2], speeds[2];
  while (state.KeepRunning()) {
    for (std::size_t turn = 0; turn < 10; ++turn) {
      const std::size_t half = turn % 2;
      if (const Status set = engine.set_duty(half != 0 ? 0.5 : 1); !set)
        give_up(set.error().message);
      const std::clock_t before = std::clock();
      const double ms = run_all(engine, {request(fresh_tokens(1), 96)});
      cores[half].push_back(1000 * static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC /
                            ms);
      speeds[half].push_back(96'000 / ms);
    }
  }
  state.counters["cores_full"] = percentile(cores[0], 0.5);
  state.counters["cores_half"] = percentile(cores[1], 0.5);
  state.counters["tps_full"] = percentile(speeds[0], 0.5);
  state.counters["tps_half"] = percentile(speeds[1], 0.5);
}
BENCHMARK(half_duty)->Apply(once);

// The engine's busy time heats a model of a board, which would reach 93 °C, and whose temperature
// the engine reads from a mock sensor. The limit is 70 °C.
void governor(benchmark::State& state) {
  constexpr double settling_seconds = 60;
  constexpr double all_seconds = 90;
  const std::filesystem::path sensors =
      std::filesystem::temp_directory_path() / ("drywood-board-" + std::to_string(getpid()));
  test::HeatModel board{.sink_seconds = 30};
  test::set_temperature(sensors, board.temperature());
  const Request work = request(fresh_tokens(8), 100);
  const std::vector<Token> expected = warm_engine().submit(work).wait().tokens;
  Engine engine = warm_engine(
      {.threads = 1, .own_thread = false, .health = {.max_temperature = 70, .sensors = sensors}});
  double hottest = 0;
  double seconds = 0;
  std::vector<double> settled, duties;
  while (state.KeepRunning()) {
    for (Reply reply = engine.submit(work); seconds < all_seconds;) {
      const auto start = Clock::now();
      const std::uint64_t steps = engine.stats().steps;
      engine.step();
      const EngineStats stats = engine.stats();
      const double passed = ms_since(start) / 1000;
      board.run(passed, stats.steps != steps ? 1 : 0);
      test::set_temperature(sensors, board.temperature());
      hottest = std::max(hottest, board.temperature());
      if ((seconds += passed) > settling_seconds) {
        settled.push_back(board.temperature());
        duties.push_back(stats.health.duty);
      }
      if (!reply.done()) continue;
      if (reply.wait().tokens != expected) give_up("the text changed under the governor");
      reply = engine.submit(work);
    }
  }
  std::filesystem::remove_all(sensors);
  state.counters["hottest"] = hottest;
  state.counters["settled_least"] = std::ranges::min(settled);
  state.counters["settled_most"] = std::ranges::max(settled);
  state.counters["duty_least"] = std::ranges::min(duties);
  state.counters["duty_most"] = std::ranges::max(duties);
}
BENCHMARK(governor)->Apply(once);

}  // namespace
}  // namespace drywood::bench
