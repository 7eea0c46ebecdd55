// The flags for heat and integrity. docs/serving.md is their manual.
#pragma once

#include "drywood/engine.hpp"

namespace drywood::cli {

class Declaration;

using HealthFlags = HealthOptions;

void declare_health(Declaration& command, HealthFlags& flags);
/// An engine that has no log gets one that shows warnings, such as those of faults, on stderr.
void apply_health(const HealthFlags& flags, EngineOptions& engine);

}  // namespace drywood::cli
