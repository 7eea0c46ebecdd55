#include "shared_flags.hpp"

namespace drywood::cli {

void declare_serve(CLI::App& /*program*/, Options& /*options*/) {}

}  // namespace drywood::cli
