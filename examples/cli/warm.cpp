#include "shared_flags.hpp"

namespace drywood::cli {

void declare_warm(CLI::App& /*program*/, Options& /*options*/) {}

}  // namespace drywood::cli
