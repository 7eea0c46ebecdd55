// The flags that several commands take. Each group includes the ones before it.
#pragma once

#include "declaration.hpp"

namespace drywood::cli {

inline constexpr const char* model_help =
    "A .dw or GGUF file, a Hugging Face folder, or hf:ORG/NAME[/FILE.gguf]";

void declare_threads(Declaration& command, ComputeOptions& compute);
Argument declare_float(Declaration& command, ComputeOptions& compute);
void declare_context(Declaration& command, ComputeOptions& compute);
void declare_chat_template(Declaration& command, ComputeOptions& compute);
void declare_compute(Declaration& command, ComputeOptions& compute);
/// What `start_engine` reads.
void declare_engine(Declaration& command, Options& options);
void declare_tenant(Declaration& command, GenerateOptions& generate);
/// Sampling, and where an answer ends.
void declare_generation(Declaration& command, Options& options);

}  // namespace drywood::cli
