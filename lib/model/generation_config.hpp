// A publisher's settings for generating text: from a folder or a GGUF file, and in a `.dw` file.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "drywood/sampler.hpp"
#include "format/gguf.hpp"
#include "format/json.hpp"
#include "sampling/token_rules.hpp"

namespace drywood {

struct GenerationDefaults {
  std::vector<Token> stop_tokens{};  ///< Ascending.
  SamplingOptions sampling{};
  TokenRules rules{};
  std::vector<std::string> stop_strings{};  ///< None is empty.
  std::optional<std::size_t> max_new_tokens{};
  /// Of the prompt and the reply together. Never set beside `max_new_tokens`, which overrides it.
  std::optional<std::size_t> max_length{};
  /// See `ModelInfo`. They name no path, because a `.dw` file stores them.
  std::vector<std::string> ignored_settings{};
};

/// What the settings are checked against.
struct GenerationLimits {
  std::size_t vocabulary = 0;
  std::size_t context = 0;
};

/// Reads generation_config.json or, if there is none, the same keys of `config`, which is the
/// folder's config.json. The tokenizer's own end token, `eos`, is a stop token too.
GenerationDefaults read_folder_generation(const std::filesystem::path& folder,
                                          const JsonField& config, std::optional<Token> eos,
                                          const GenerationLimits& limits);

GenerationDefaults read_gguf_generation(const Gguf& file, const GenerationLimits& limits);

/// As a manifest has it. Keys that release 0.1 lacks are written only when they are used.
Json generation_to_json(const GenerationDefaults& generation);
GenerationDefaults generation_from_json(const JsonField& field, const GenerationLimits& limits);

}  // namespace drywood
