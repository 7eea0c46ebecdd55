// The logit processor that rules out the tokens which a constraint does not allow.
#pragma once

#include "sampling/logit_processors.hpp"

namespace drywood {

/// It must be the last of its chain. For greedy and top-k sampling it may leave forbidden tokens in
/// the row, where they lie too low to be drawn, so the token is that of a full mask either way.
std::unique_ptr<LogitProcessor> make_constraint_processor(const ProcessorSettings& settings);

}  // namespace drywood
