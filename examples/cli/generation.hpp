// What run and batch share.
#pragma once

#include "commands.hpp"
#include "drywood/engine.hpp"
#include "json.hpp"

namespace drywood::cli {

/// Opens the model, and completes `engine` from the flags.
Engine start_engine(const Options& options, EngineOptions engine = {});

Record completion_record(const Completion& completion);

}  // namespace drywood::cli
