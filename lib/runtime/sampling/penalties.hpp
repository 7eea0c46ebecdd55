// The logit processors that keep a reply from repeating itself.
#pragma once

#include "sampling/logit_processors.hpp"

namespace drywood {

/// Appends those that the settings turn on.
void add_penalties(const ProcessorSettings& settings, ProcessorChain& chain);

}  // namespace drywood
