// Carries the calibration text through the float model and the quantized one side by side, a layer
// at a time, and fits each matrix to the float model's output given the quantized model's input.
// That makes each matrix correct the drift that the errors of earlier ones have caused.
#pragma once

#include <memory>
#include <span>

#include "drywood/quantizer.hpp"
#include "quantize/layer_runner.hpp"
#include "quantize/model_builder.hpp"
#include "quantize/sensitivity.hpp"

namespace drywood {

class LayerFitter {
 public:
  /// All but the text must outlive this.
  LayerFitter(const FloatModel& source, const Sensitivities& sensitivities, const Sequences& text,
              ModelBuilder& builder, const std::shared_ptr<Executor>& executor);

  // These take the source's layers in order. One that is fitted becomes the builder's next.
  void fit_layer(std::size_t index, const ProgressMeter& meter);
  void drop_layer(std::size_t index, const ProgressMeter& meter);
  /// Comes after the last layer. Returns the estimated loss of every fitted matrix, worst first.
  std::vector<TensorLoss> fit_head(const ProgressMeter& meter);

 private:
  /// Sums over the tokens, where x is the float model's input and z the quantized model's.
  struct InputSums {
    FloatMatrix hessian;  ///< Of z zᵀ.
    FloatMatrix drift;    ///< Of (x - z) zᵀ.
  };

  /// The layer that is being fitted.
  struct Layer {
    std::size_t source_index;
    FloatLayer floats;
    LayerWeights rounded;
    std::vector<std::size_t> channels;  ///< The FFN channels that stay, if it is pruned.
  };

  /// A matrix to round, whose input is z.
  struct Fit {
    TensorId id;  ///< In the builder's model.
    FloatMatrix weights;
    /// The sum of (wanted output - weights z) zᵀ, which is the negative gradient of the squared
    /// error. Empty if the weights are not to move before they are rounded.
    FloatMatrix correction;
    std::vector<float> row_costs;  ///< As in `Sensitivity`.
    FloatMatrix fisher_blocks;     ///< As in `Sensitivities`. Empty once rows have been pruned.
    Matrix* rounded;               ///< Receives the result, but keeps its bias.
  };

  void fit_sublayer(Layer& layer, Sublayer sublayer, const ProgressMeter& meter);
  InputSums sum_inputs(const LayerRunner::Steps& steps, bool with_drift,
                       const ProgressMeter& meter);
  FloatMatrix advance_float(Layer& layer, Sublayer sublayer, const ProgressMeter& meter);
  void fit_output(Layer& layer, Sublayer sublayer, const FloatMatrix& wanted,
                  const ProgressMeter& meter);
  Fit make_fit(const TensorId& id, FloatMatrix weights, Matrix& rounded) const;
  void prune_rows(Fit& fit, std::span<const std::size_t> kept);
  std::vector<Buffer> round(const FloatMatrix& sums, std::vector<Fit> fits,
                            const ProgressMeter& meter);
  FloatMatrix product(const FloatMatrix& left, const FloatMatrix& right) const;
  void set_token_weights(std::size_t layer, std::span<const std::string_view> roles);
  void weigh(std::size_t first, const float* in, FloatMatrix& out) const;
  template <class Body>
  void for_sequences(const ProgressMeter& meter, const Body& body);
  static std::vector<float> column_energies(std::span<const Fit> fits);

  const FloatModel& source_;
  const Sensitivities& sensitivities_;
  ModelBuilder& builder_;
  Executor& executor_;
  std::size_t length_;
  std::size_t tokens_;
  std::size_t fitted_layers_ = 0;
  std::string stage_;
  std::vector<float> token_roots_;  ///< The square root of each token's weight in the next sums.
  LayerRunner runner_;
  FloatMatrix float_state_;
  FloatMatrix state_;
  std::vector<TensorLoss> losses_;
};

}  // namespace drywood
