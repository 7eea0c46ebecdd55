// How `run` shows an answer, whether it is the only one or part of a chat.
#pragma once

#include "cli/commands.hpp"

namespace drywood::cli {

/// Prints the reply as it grows, or as JSON once it has ended. The caller reports a failure.
const Completion& print_reply(Reply& reply, const Engine& engine, const Options& options);

/// A constrained answer is valid only if it ran to its end. JSON shows that in `finish`, but plain
/// text does not, so there an early end is a failure.
Status answer_status(const Completion& completion, const Options& options);

}  // namespace drywood::cli
