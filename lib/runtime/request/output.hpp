// What the scheduler reports of a request as it runs.
#pragma once

#include <cstdint>
#include <vector>

#include "drywood/request.hpp"

namespace drywood {

/// Recomputing after a preemption is `prefill` too. A request is in `io` while its prefill waits
/// for pages from a store.
enum class Phase { queued, prefill, decode, io };

/// One generated token, or one of the prompt that has been scored.
struct Output {
  Token token = 0;
  float logprob = 0;  ///< If asked for.
  std::uint64_t logits_hash = 0;
  /// The draft tokens that this one settled: itself if it was drafted, or else all that it
  /// rejected.
  std::uint8_t drafted = 0;
  bool accepted = false;
  bool last = false;  ///< The constraint allows nothing after it.
  std::vector<TokenLogprob> top_logprobs{};
};

}  // namespace drywood
