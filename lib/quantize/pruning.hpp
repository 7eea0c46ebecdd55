// Choosing the FFN channels and the layers that a model can best do without.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "quantize/calibration_text.hpp"
#include "quantize/grid.hpp"

namespace drywood {

/// The `count` columns of `down` to keep, ascending. `squares` is H of its inputs, and `prices`
/// says what a squared error costs in each of its rows. Each channel that goes is the one whose
/// loss the others, once refitted, make up for best.
std::vector<std::size_t> choose_channels(const Grid& down, const Grid& squares,
                                         std::span<const float> prices, std::size_t count,
                                         Executor& executor);

/// The layers to keep, ascending, when `dropped` go. Each that goes is the one without which
/// quantized `model` diverges least from its whole self on `sequences`.
std::vector<std::size_t> choose_layers(const Model& model, std::size_t dropped,
                                       std::span<const std::vector<Token>> sequences,
                                       const std::shared_ptr<Executor>& executor,
                                       const ProgressMeter& meter);

}  // namespace drywood
