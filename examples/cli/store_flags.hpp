// The flags for KV stores.
#pragma once

#include "drywood/engine.hpp"

namespace drywood::cli {

class Declaration;

struct StoreFlags {};

void declare_store(Declaration& command, StoreFlags& flags);
void apply_store(const StoreFlags& flags, EngineOptions& engine);

}  // namespace drywood::cli
