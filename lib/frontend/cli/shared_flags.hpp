// The flags that several commands take. Each group includes the ones before it.
#pragma once

#include "cli/declaration.hpp"

namespace drywood::cli {

inline constexpr const char* model_help =
    "A .dw or GGUF file, a Hugging Face folder, or hf:ORG/NAME[:TAG|/FILE.gguf]";

void declare_threads(Declaration& command, ComputeOptions& compute);
Argument declare_float(Declaration& command, ComputeOptions& compute);
void declare_context(Declaration& command, ComputeOptions& compute);
void declare_chat_template(Declaration& command, ComputeOptions& compute);
/// --threads, --isa and --float, which it returns.
Argument declare_kernels(Declaration& command, ComputeOptions& compute);
void declare_compute(Declaration& command, ComputeOptions& compute);
void declare_health(Declaration& command, HealthOptions& health);
/// What `start_engine` reads.
void declare_engine(Declaration& command, Options& options);
/// --tenant and --lora: which pages a prompt shares.
void declare_tenant_and_adapter(Declaration& command, Options& options);
/// Sampling, constraints, and where an answer ends.
void declare_generation(Declaration& command, Options& options);

// The prompt of `run`, `score` and `warm`, which must agree on it to the token.

/// PROMPT, --prompt-file, --system, --tools and --raw.
void declare_prompt(Declaration& command, Options& options, const char* help);

/// Nothing if none was given.
std::optional<std::string> read_prompt(const Options& options);

/// Gives a hint if piped text is waiting that is no part of the prompt, and returns whether it did.
/// Neither reads nor waits.
bool note_ignored_stdin(const Options& options);

void require_template(const Model& model);

Request prompt_request(const Options& options, const std::string& prompt);

}  // namespace drywood::cli
