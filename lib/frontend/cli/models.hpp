// From the MODEL that a user names to an open model, and to an engine.
#pragma once

#include "cli/commands.hpp"
#include "hub/cache.hpp"
#include "protocols/records.hpp"

namespace drywood::cli {

using hub::Parts;

/// The folder or GGUF file of "ORG/NAME[/FILE.gguf]". With `update` it always asks the hub.
fs::path fetch_from_hub(const std::string& name, Parts parts, bool update);

/// The file or folder that `name` stands for. For "hf:ORG/NAME", downloads `parts` if need be.
std::filesystem::path locate_model(const std::string& name, Parts parts);

/// Opens the file or folder as it is, and ends the command if its files are changed in place. A
/// file that would crowd the memory is mapped, whatever the options say.
Model open_watched(const std::filesystem::path& path, ModelOptions options = {});

/// Shows progress under `name`, and leaves nothing behind after Ctrl-C.
QuantizeReport quantize_with_progress(const std::string& name, const std::filesystem::path& source,
                                      const std::filesystem::path& output, QuantizeOptions options);

/// Unless float is asked for, a folder or GGUF file is quantized on first use and cached.
Model open_model(const std::string& name, const ComputeOptions& compute);

/// The file or folder that `open_model` has read: the model's own, or its entry in the cache.
std::filesystem::path opened_path(const std::string& name, const ComputeOptions& compute);

/// The tokenizer of a model of any kind. A folder or a GGUF file needs no weights.
Tokenizer open_tokenizer(const std::filesystem::path& path);

/// Call it before `open_model`, so that a wrong --isa shows before a download.
std::shared_ptr<Backend> open_backend(const ComputeOptions& compute);

/// Whether it is an embedding model or a cross-encoder. This quantizes nothing.
bool is_embedder(const std::string& name);

/// Takes from the flags only those that concern such a model.
Embedder open_embedder(const std::string& name, const ComputeOptions& compute);

/// `ModelInfo::ignored_settings`, in the command's terms.
std::vector<std::string> ignored_settings(const Model& model);

/// Completes `engine` from the flags, with a backend of its own.
EngineOptions engine_options(const Options& options, EngineOptions engine = {});

/// The same, and opens the model. Fails if the constraint of the flags cannot be enforced.
Engine start_engine(const Options& options, EngineOptions engine = {});

/// The same options, with the adapter of --lora in `generate`.
Options with_adapter(Options options, const Model& model);

}  // namespace drywood::cli
