// The router's benchmarks. Each prints a Markdown table, and throws if a request fails.
#pragma once

#include <cstdint>

#include "drywood/model.hpp"
#include "questions.hpp"

namespace drywood::bench {

/// Three policies on 100 simulated replicas, for five seeds from this one.
void simulate_replicas(std::uint64_t first_seed);

/// The prompt tokens that two real engines compute, behind a router and taking turns.
void hold_chats(const Model& model);

/// Accuracy against CPU time at several escalated shares, beside routing at random.
void escalate(const Model& small, const Model& large, const std::vector<Question>& questions);

}  // namespace drywood::bench
