// Choosing the FFN channels and the layers that a model can best do without.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "quantize/calibration_text.hpp"
#include "quantize/float_matrix.hpp"

namespace drywood {

/// The `count` columns of `down` to keep, ascending. `hessian` is that of its inputs, and
/// `row_costs` says what a squared error costs in each of its rows. As in Optimal Brain Surgeon
/// (Hassibi and Stork, 1993), each step removes the channel whose loss is least once the others
/// have been refitted.
std::vector<std::size_t> choose_channels(const FloatMatrix& down, const FloatMatrix& hessian,
                                         std::span<const float> row_costs, std::size_t count,
                                         Executor& executor);

/// The specs of the `kept` layers, which include all whose keys and values those read.
std::vector<LayerSpec> pick_layers(std::span<const LayerSpec> layers,
                                   std::span<const std::size_t> kept);

/// Throws if the model cannot lose that many layers. It keeps those whose keys and values others
/// read, and one with attention.
void check_droppable(const ModelConfig& config, std::size_t dropped);

/// The layers to keep, ascending, when `dropped` are removed. Each step removes the layer without
/// which the quantized `model` diverges least from the whole model on `sequences`.
std::vector<std::size_t> choose_layers(const Model& model, std::size_t dropped,
                                       std::span<const std::vector<Token>> sequences,
                                       const std::shared_ptr<Executor>& executor,
                                       const ProgressMeter& meter);

}  // namespace drywood
