// Fits the experts of one layer. An expert sees only a part of the text, and some see none, so what
// is measured for each is shrunk towards what holds for all.
#pragma once

#include <deque>
#include <string_view>
#include <vector>

#include "quantize/layer_runner.hpp"
#include "quantize/matrix_fitter.hpp"
#include "quantize/outer_products.hpp"

namespace drywood {

/// The layer that is being fitted.
struct LayerInWork {
  /// Runs a sublayer with `weights`, which must outlive the result.
  LayerRunner::Steps steps(const LayerWeights& weights, Sublayer sublayer) const {
    return [this, &weights, sublayer](ForwardPass& pass) {
      pass.run_sublayer(source_index, weights, sublayer);
    };
  }
  /// A sublayer's output also makes up for the state's error so far, times this. A norm after it
  /// would distort that.
  float gain_on_state_error() const {
    return spec.residual.post_norm ? 0 : 1 / spec.residual.scale;
  }

  std::size_t source_index;
  std::size_t index;  ///< In the builder's model.
  const LayerSpec& spec;
  FloatLayer floats;
  LayerWeights rounded;  ///< It points into the next two.
  std::vector<RoundedMatrix> results{};
  std::deque<std::vector<float>> vectors{};
  std::vector<std::size_t> channels{};  ///< The FFN channels that stay, while it is being pruned.
};

struct FittingContext {
  const FloatModel& source;
  const Sensitivities& sensitivities;
  MatrixFitter& matrices;
  LayerRunner& runner;
  TextState& float_state;
  TextState& state;
  Executor& executor;
  std::string_view stage;
};

/// Rounds the experts, and takes both states through their sublayer. Any shared expert must have
/// been rounded, and still have its floats.
void fit_experts(const FittingContext& context, LayerInWork& layer, const ProgressMeter& meter);

}  // namespace drywood
