// How likely the model found a token.
#pragma once

#include <span>

#include "drywood/tokenizer.hpp"

namespace drywood {

/// The log-softmax of raw logits at `token`, with the same bits on every machine. NaN if the token
/// has no logit, or if `Sampler::sample` would refuse these values.
float log_probability(std::span<const float> logits, Token token) noexcept;

}  // namespace drywood
