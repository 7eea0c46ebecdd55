#include "store_flags.hpp"

#include "declaration.hpp"

namespace drywood::cli {

void declare_store(Declaration& /*command*/, StoreFlags& /*flags*/) {}

void apply_store(const StoreFlags& /*flags*/, EngineOptions& /*engine*/) {}

}  // namespace drywood::cli
