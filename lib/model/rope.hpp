// Rotary position embedding.
#pragma once

#include <cstddef>
#include <span>

#include "model/description.hpp"

namespace drywood {

/// Where a Hugging Face config describes one RoPE.
struct RopeConfig {
  JsonField config;
  JsonField parameters;
  float theta;          ///< Unless `parameters` or the config's `rope_parameters` has one.
  std::size_t context;  ///< `max_position_embeddings`.
  /// Phi-3 may turn only a part of each head, and also calls LongRoPE "su" and "yarn".
  bool phi = false;
};

/// `rope_scaling` if the config has it, or else `newer`.
JsonField rope_parameters(const JsonField& config, const JsonField& newer);

Rope read_rope(const RopeConfig& source, std::size_t head_size);

/// The context with this RoPE: YaRN stretches it even if `max_position_embeddings` was not raised.
std::size_t rope_context(const RopeConfig& source);

/// One position's cosines and then its sines.
void rope_turns(std::span<const float> frequencies, float scale, std::size_t position,
                float* out) noexcept;

}  // namespace drywood
