// The servers that --upstream names.
#pragma once

#include <vector>

#include "drywood/router.hpp"
#include "flags.hpp"

namespace drywood::cli {

/// One for each model of each server. Asks the servers whose flags name no model.
std::vector<EndpointOptions> upstream_endpoints(const ServeFlags& flags);

}  // namespace drywood::cli
