// The logit processor that ends a model's reasoning for it.
#pragma once

#include "sampling/logit_processors.hpp"

namespace drywood {

/// Once the reasoning has had its tokens, only those of its end marker can be drawn.
std::unique_ptr<LogitProcessor> make_reasoning_budget(const ProcessorSettings& settings);

}  // namespace drywood
