// How safely a token won its draw.
#pragma once

#include <span>

#include "sampling/race.hpp"

namespace drywood {

/// From near 0, where many tokens came close to the winner, to 1, where none did. It is the
/// winner's share in a softmax of the logits with the noise added, so at temperature 0 it is about
/// its probability. Tokens that beat it were ruled out by the options, and do not count.
double lead_of(std::span<const float> logits, Token winner, float temperature,
               const Noise& noise) noexcept;

}  // namespace drywood
