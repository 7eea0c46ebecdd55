// Telling the user, before a download, whether the model will fit the memory.
#pragma once

#include <string>

#include "drywood/quantizer.hpp"

namespace drywood::hub {

/// A few sentences on a supported model with this name and size, for this machine.
std::string describe_fit(const std::string& name, const SizeEstimate& size);

}  // namespace drywood::hub
