// What the checks of memory and arithmetic cost.
#include <array>

#include "engine/load.hpp"

namespace drywood::bench {
namespace {

// Engines with and without checks take turns, each going first in half of the rounds. The ratio is
// of sums, since a median would leave out the few replies in which an audit falls.
void cost_of_checks(benchmark::State& state, Checks checks, std::size_t streams, std::size_t tokens,
                    std::size_t rounds) {
  std::array engines{warm_engine({.health = {.checks = Checks::off}}),
                     warm_engine({.health = {.checks = checks}})};
  std::array<double, 2> decode_ms{};
  std::array<double, 2> first_token_ms{};
  const EngineStats before = engines[1].stats();
  while (state.KeepRunning()) {
    for (std::size_t turn = 0; turn < 2 * rounds; ++turn) {
      const std::size_t side = (turn + turn / 2) % 2;
      std::vector<Reply> replies;
      while (replies.size() < streams) {
        replies.push_back(engines[side].submit(request(fresh_tokens(16), tokens)));
      }
      for (Reply& reply : replies) {
        finish(reply);
        const Timings& timings = reply.wait().timings;
        first_token_ms[side] += timings.first_token.count();
        decode_ms[side] +=
            (timings.queue + timings.prefill + timings.decode - timings.first_token).count();
      }
    }
  }
  const EngineStats after = engines[1].stats();
  const HealthStats& health = after.health;
  if (health.weight_faults + health.page_faults + health.arithmetic_faults != 0) {
    give_up("the checks found a fault");
  }
  const auto count = [](std::uint64_t value) { return static_cast<double>(value); };
  const double decoded = count(rounds * streams * streams * (tokens - 1));
  state.counters["tps_off"] = 1000 * decoded / decode_ms[0];
  state.counters["tps"] = 1000 * decoded / decode_ms[1];
  state.counters["speed_lost_percent"] = 100 * (1 - decode_ms[0] / decode_ms[1]);
  state.counters["first_token_ratio"] = first_token_ms[1] / first_token_ms[0];
  state.counters["check_percent"] = 100 * (health.check_time - before.health.check_time) /
                                    (after.compute_time - before.compute_time);
  state.counters["audited_percent"] =
      100 * count(health.audited_tokens) / count(after.prefill_tokens + after.generated_tokens);
  state.counters["steps"] = count(after.steps);
  state.counters["scrub_cycles"] = count(health.scrub_cycles);
}
BENCHMARK_CAPTURE(cost_of_checks, standard, Checks::standard, 1, 32, 60)->Apply(once);
BENCHMARK_CAPTURE(cost_of_checks, strict, Checks::strict, 1, 128, 8)->Apply(once);
BENCHMARK_CAPTURE(cost_of_checks, strict_8_streams, Checks::strict, 8, 80, 4)->Apply(once);

}  // namespace
}  // namespace drywood::bench
