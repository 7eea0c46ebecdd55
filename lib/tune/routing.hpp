// What training and calibration need to know of `ExpertRouter`'s results.
#pragma once

#include <span>

#include "model/weights.hpp"

namespace drywood::tune {

/// The place of `expert` among `all`, those of its layer.
std::size_t number_of(const ExpertRows& expert, std::span<const ExpertWeights> all);

/// `logits` is [rows][experts]. `d_scores` has that shape too: for each expert that a row chose,
/// its weight times the gradient by that weight, and otherwise 0. `chosen` is 1 for those and 0 for
/// the rest, and counts as fixed. Adds to `d_logits`.
void route_backward(const ExpertsSpec& spec, std::span<const float> logits, const float* chosen,
                    const float* d_scores, float* d_logits);

}  // namespace drywood::tune
