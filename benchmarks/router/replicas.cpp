#include <iostream>

#include "base/error.hpp"
#include "router/simulation.hpp"
#include "runs.hpp"

namespace drywood::bench {

void simulate_replicas(std::uint64_t first_seed) {
  using test::Policy;
  std::cout << "| Seed | Policy | Prefill tokens | Of round-robin's | Median first token, ms "
               "| p99, ms | Of round-robin's |\n|---|---|---|---|---|---|---|\n";
  for (std::uint64_t seed = first_seed; seed < first_seed + 5; ++seed) {
    const test::Simulated turns = test::simulate(Policy::round_robin, seed);
    const auto print = [&](const char* name, const test::Simulated& own) {
      std::cout << format_text("| {} | {} | {} | {:.1f}% | {:.0f} | {:.0f} | {:.1f}% |\n", seed,
                               name, own.prefill_tokens,
                               100 * double(own.prefill_tokens) / double(turns.prefill_tokens),
                               own.median_first_token, own.p99_first_token,
                               100 * own.p99_first_token / turns.p99_first_token);
    };
    print("round-robin", turns);
    print("least loaded", test::simulate(Policy::least_loaded, seed));
    print("router", test::simulate(Policy::balancer, seed));
  }
}

}  // namespace drywood::bench
