// Carries the calibration text through the float model and the quantized one side by side, a layer
// at a time, and fits each matrix to the float model's output given the quantized model's input.
// That makes each matrix correct the drift that the errors of earlier ones have caused.
#pragma once

#include <deque>
#include <memory>
#include <span>

#include "drywood/quantizer.hpp"
#include "quantize/hessian.hpp"
#include "quantize/layer_runner.hpp"
#include "quantize/model_builder.hpp"
#include "quantize/sensitivity.hpp"

namespace drywood {

class LayerFitter {
 public:
  /// All but the text must outlive this. With `descends`, coordinate descent follows rounding.
  LayerFitter(const FloatModel& source, const Sensitivities& sensitivities, const Sequences& text,
              bool descends, ModelBuilder& builder, WorkFile& work,
              const std::shared_ptr<Executor>& executor);

  /// Fits the layers and then the head, going on from what the work file holds. Returns the
  /// estimated loss of every fitted matrix, worst first.
  std::vector<TensorLoss> fit(const ProgressMeter& meter);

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
    std::vector<std::size_t> channels{};      ///< The FFN channels that stay, if it is pruned.
    std::deque<std::vector<float>> biases{};  ///< Those that pruning has cut.
  };

  /// A matrix to round, whose input is z.
  struct Fit {
    TensorId id;  ///< In the builder's model.
    FloatMatrix weights;
    std::vector<float> row_costs;  ///< As in `Sensitivities`.
    FloatMatrix fisher_blocks;     ///< As in `Sensitivities`. Empty once rows have been pruned.
    Matrix* rounded;               ///< Receives the result, but keeps its bias.
  };

  /// What each `Fit::rounded` points into.
  struct Rounded {
    std::vector<float> column_factors;
    std::vector<Buffer> tiles{};
  };

  void fit_layer(std::size_t index, const ProgressMeter& meter);
  void drop_layer(std::size_t index, const ProgressMeter& meter);
  void fit_head(const ProgressMeter& meter);
  void fit_sublayer(Layer& layer, Sublayer sublayer, const ProgressMeter& meter);
  InputSums sum_inputs(const LayerRunner::Steps& steps, bool with_drift,
                       const ProgressMeter& meter);
  FloatMatrix advance_float(Layer& layer, Sublayer sublayer, const ProgressMeter& meter);
  void fit_output(Layer& layer, Sublayer sublayer, const FloatMatrix& wanted,
                  const ProgressMeter& meter);
  Fit make_fit(const TensorId& id, FloatMatrix weights, Matrix& rounded) const;
  void prune_rows(Fit& fit, Layer& layer);
  Hessian factorize(const FloatMatrix& sums, std::span<const Fit> fits) const;
  void undo_drift(const Hessian& hessian, const FloatMatrix& drift, std::span<Fit> fits);
  Rounded round(const Hessian& hessian, std::span<const Fit> fits, const ProgressMeter& meter);
  void weigh_first_position(std::size_t layer, std::span<const MatrixRole> roles);
  void add_to_hessian(const float* in, FloatMatrix& hessian);
  void add_outer_products(const FloatMatrix& left, FloatMatrix& sums);
  template <class Body>
  void for_sequences(const ProgressMeter& meter, const Body& body);
  static std::vector<float> column_energies(std::span<const Fit> fits);

  const FloatModel& source_;
  const Sensitivities& sensitivities_;
  ModelBuilder& builder_;
  WorkFile& work_;
  Executor& executor_;
  std::size_t length_;
  std::size_t tokens_;
  bool descends_;
  std::size_t fitted_layers_ = 0;
  std::string stage_;
  std::vector<float> token_weights_;  ///< The factors on the rows in the last `add_to_hessian`.
  float first_weight_ = 1;
  LayerRunner runner_;
  FloatMatrix float_state_;
  FloatMatrix state_;
  tune::PackedMatrix left_;
  tune::PackedMatrix right_;
};

}  // namespace drywood
