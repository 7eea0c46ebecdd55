#include "health_flags.hpp"

#include "declaration.hpp"

namespace drywood::cli {

void declare_health(Declaration& /*command*/, HealthFlags& /*flags*/) {}

void apply_health(const HealthFlags& /*flags*/, EngineOptions& /*engine*/) {}

}  // namespace drywood::cli
