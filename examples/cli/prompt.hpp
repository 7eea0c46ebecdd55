// The prompt of `run` and `warm`, which must agree on it to the token.
#pragma once

#include "declaration.hpp"

namespace drywood::cli {

/// PROMPT, --prompt-file, --system and --raw.
void declare_prompt(Declaration& command, Options& options, const char* help);

/// Nothing if none was given.
std::optional<std::string> read_prompt(const Options& options);

/// Gives a hint if piped text is waiting that is no part of the prompt, and returns whether it did.
/// Neither reads nor waits.
bool note_ignored_stdin(const Options& options);

void require_template(const Model& model);

Request prompt_request(const Options& options, const std::string& prompt);

}  // namespace drywood::cli
