// Rotary position embedding (RoPE), and the ways in which configs extend it to longer contexts.
#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "model/model_config.hpp"

namespace drywood {

/// Where a Hugging Face config describes one RoPE.
struct RopeConfig {
  JsonField config;
  JsonField parameters;
  float theta;          ///< The base, unless `parameters` or `rope_parameters` gives one.
  std::size_t context;  ///< `max_position_embeddings`.
  bool phi = false;     ///< Phi-3 also calls LongRoPE "su" and "yarn".
  /// For a family that may rotate only a part of each head, the default `partial_rotary_factor`.
  std::optional<double> rotated_share{};
};

/// Returns `rope_scaling` if the config has it, or else `newer`.
JsonField rope_parameters(const JsonField& config, const JsonField& newer);

Rope read_rope(const RopeConfig& source, std::size_t head_size);

/// The context with this RoPE: YaRN extends it even if `max_position_embeddings` was not raised.
std::size_t rope_context(const RopeConfig& source);

/// Writes one position's cosines and then its sines.
void rope_rotations(std::span<const float> frequencies, float scale, std::size_t position,
                    float* out) noexcept;

}  // namespace drywood
