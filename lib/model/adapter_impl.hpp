// The implementation of `Adapter`: its weights, in the form that the model's kernels read.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "backend/low_rank.hpp"
#include "base/memory.hpp"
#include "drywood/adapter.hpp"
#include "model/weights.hpp"

namespace drywood {

/// The matrices that an adapter may change, in the order in which a layer reads them.
inline constexpr std::pair<std::string_view, Matrix LayerWeights::*> adapted_matrices[] = {
    {"query", &LayerWeights::query},
    {"key", &LayerWeights::key},
    {"value", &LayerWeights::value},
    {"mixer_in", &LayerWeights::mixer_in},
    {"mixer_gate", &LayerWeights::mixer_gate},
    {"output", &LayerWeights::output},
    {"gate", &LayerWeights::gate},
    {"up", &LayerWeights::up},
    {"down", &LayerWeights::down},
    {"input_gate", &LayerWeights::input_gate},
    {"input_projection", &LayerWeights::input_projection},
    {"input_out", &LayerWeights::input_out}};

/// These have about as few outputs as an adapter has rank, so it keeps a merged copy of them.
inline constexpr std::pair<std::string_view, DenseWeights LayerWeights::*> adapted_dense[] = {
    {"step", &LayerWeights::step},
    {"strength", &LayerWeights::strength},
    {"shared_gate", &LayerWeights::shared_gate}};

struct detail::AdapterImpl {
  struct Layer {
    std::array<LowRank, std::size(adapted_matrices)> matrices{};
    std::array<std::span<const float>, std::size(adapted_dense)> dense{};  ///< Empty if unchanged.
  };

  std::string fingerprint{};
  /// The fingerprint of the quantized model that it serves. It does not keep that model open.
  std::string base{};
  std::optional<Model> float_base{};  ///< A float model has no fingerprint.
  std::vector<Layer> layers{};
  Buffer weights{};
};

using detail::AdapterImpl;

/// Throws unless the adapter is empty or was opened for this model.
void check_adapter(const Adapter& adapter, const Model& model);

}  // namespace drywood
