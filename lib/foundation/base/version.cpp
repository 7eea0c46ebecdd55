#include "drywood/host.hpp"

std::string_view drywood::version() noexcept { return DRYWOOD_VERSION; }
