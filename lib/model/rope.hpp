// Rotary position embedding.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "format/json.hpp"

namespace drywood {

/// The frequencies that a Hugging Face config asks for, in its older or newer spelling.
std::vector<float> rope_frequencies(const JsonField& config, std::size_t head_size,
                                    std::size_t context);

/// One position's cosines and then its sines.
void rope_turns(std::span<const float> frequencies, std::size_t position, float* out) noexcept;

}  // namespace drywood
