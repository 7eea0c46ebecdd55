// Carries the calibration text through the float model and the quantized one side by side, a layer
// at a time, and fits each matrix to the float model's output given the quantized model's input.
#pragma once

#include <memory>
#include <span>

#include "quantize/layer_steps.hpp"
#include "quantize/matrix_fitter.hpp"
#include "quantize/sensitivity.hpp"

namespace drywood {

class LayerFitter {
 public:
  /// All but the text must outlive this.
  LayerFitter(const FloatModel& source, const Sensitivities& sensitivities, const Sequences& text,
              Draft& draft, const std::shared_ptr<Executor>& executor);

  /// These take the source's layers in order. One that is fitted becomes the draft's next.
  void fit_layer(std::size_t index, const ProgressMeter& meter);
  void drop_layer(std::size_t index, const ProgressMeter& meter);
  /// After the last layer.
  void fit_head(const ProgressMeter& meter);

  std::vector<TensorLoss>& losses() noexcept { return fitter_.losses(); }

 private:
  /// Sums over the tokens, where x is the float model's input and z the quantized model's.
  struct InputSums {
    Grid squares;  ///< Of z zᵀ.
    Grid drift;    ///< Of (x - z) zᵀ.
  };

  /// The layer that is being fitted.
  struct Layer {
    std::size_t source_index;
    FloatLayer floats;
    LayerWeights rounded;
    std::vector<std::size_t> channels;  ///< Of the FFN, if it is pruned: those that stay.
  };

  void fit_half(Layer& layer, Half half, const ProgressMeter& meter);
  InputSums sum_inputs(const Norm& norm, bool with_drift, const ProgressMeter& meter);
  Grid advance_float(Layer& layer, Half half, const ProgressMeter& meter);
  std::vector<Reader> readers_of(Layer& layer, Half half, const Grid& drift);
  void fit_writer(Layer& layer, Half half, const Grid& wanted, const ProgressMeter& meter);
  Reader make_reader(const TensorId& id, Grid weights, Matrix& rounded) const;
  void add_pull(Reader& reader, const Grid& drift) const;
  void weigh_tokens(std::size_t layer, std::initializer_list<std::string_view> roles);
  void weigh(std::size_t first, const float* in, Grid& out) const;
  template <class Body>
  void for_sequences(const ProgressMeter& meter, const Body& body);

  const FloatModel& source_;
  const Sensitivities& sensitivities_;
  Draft& draft_;
  std::shared_ptr<Executor> executor_;
  std::size_t length_;
  std::size_t fitted_ = 0;  ///< Layers.
  std::string stage_;
  std::vector<float> token_roots_;  ///< The root of the weight of each token in the next sums.
  Grid float_state_;
  Grid state_;
  LayerSteps float_steps_;
  LayerSteps steps_;
  MatrixFitter fitter_;
};

}  // namespace drywood
