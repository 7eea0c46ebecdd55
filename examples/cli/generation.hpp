// What the commands that use an engine share.
#pragma once

#include "commands.hpp"
#include "drywood/engine.hpp"
#include "json.hpp"

namespace drywood::cli {

/// Completes `engine` from the flags, with a backend of its own.
EngineOptions engine_options(const Options& options, EngineOptions engine = {});

/// The same, and opens the model.
Engine start_engine(const Options& options, EngineOptions engine = {});

const char* finish_name(Finish finish);
Record timings_record(const Timings& timings);
Record completion_record(const Completion& completion);

}  // namespace drywood::cli
