// The flags for heat and integrity.
#pragma once

#include "drywood/engine.hpp"

namespace drywood::cli {

class Declaration;

struct HealthFlags {};

void declare_health(Declaration& command, HealthFlags& flags);
void apply_health(const HealthFlags& flags, EngineOptions& engine);

}  // namespace drywood::cli
