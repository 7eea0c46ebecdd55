// What turns the last layer's rows into one vector or one score, and what a text begins with.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "format/json.hpp"

namespace drywood {

struct ModelConfig;

enum class Pooling { first, max, mean, mean_sqrt_length, weighted_mean, last };

/// A step after pooling: a dense layer with an activation, or else scaling to the length 1.
struct PoolingStage {
  enum class Kind { linear, tanh, sigmoid, normalize };

  Kind kind = Kind::normalize;
  std::size_t outputs = 0;  ///< 0 for `normalize`.
  bool bias = false;
  // These two say where a checkpoint has its tensors. A `.dw` file does not store them.
  std::string folder{};
  std::string module{};
};

struct PoolingSpec {
  std::vector<Pooling> modes;  ///< Their vectors are joined.
  bool skips_prompt = false;   ///< The prompt's rows are left out of the pooling.
  std::vector<PoolingStage> stages;
  bool scores_pairs = false;  ///< It is a cross-encoder.
  std::size_t max_tokens = 0;
  bool cuts_start = false;  ///< A text that is too long loses its start, not its end.
  std::vector<std::pair<std::string, std::string>> prompts;  ///< Names and texts.
  std::string default_prompt;                                ///< A text.

  std::size_t dimensions(std::size_t hidden) const noexcept;
};

/// What the folder's sentence-transformers files or its classifier describe. Nothing for a model
/// that has neither.
std::optional<PoolingSpec> read_pooling(const std::filesystem::path& folder,
                                        const JsonField& config, const ModelConfig& model);

Json pooling_to_json(const PoolingSpec& spec);
PoolingSpec pooling_from_json(const JsonField& field);

}  // namespace drywood
