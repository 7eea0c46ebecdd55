// Users who chat with 100 simulated replicas. The replicas share no code with the router's
// estimates.
#pragma once

#include <cstddef>
#include <cstdint>

namespace drywood::test {

enum class Policy { round_robin, least_loaded, balancer };

struct Simulated {
  std::size_t prefill_tokens = 0;
  double median_first_token = 0;  ///< In milliseconds.
  double p99_first_token = 0;
};

/// One seed gives each policy the same replicas and the same chats.
Simulated simulate(Policy policy, std::uint64_t seed);

}  // namespace drywood::test
