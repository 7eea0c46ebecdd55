// Carries the calibration text through the float model and the quantized one side by side, a layer
// at a time, and fits each matrix to the float model's output given the quantized model's input.
// That makes each matrix correct the drift that the errors of earlier ones have caused.
#pragma once

#include <memory>
#include <span>

#include "drywood/quantizer.hpp"
#include "quantize/expert_fitter.hpp"

namespace drywood {

class LayerFitter {
 public:
  /// All must outlive this. With `descends`, coordinate descent follows rounding.
  LayerFitter(const FloatModel& source, const Sensitivities& sensitivities, const Sequences& text,
              bool descends, ModelBuilder& builder, WorkFile& work,
              const std::shared_ptr<Executor>& executor);

  /// Fits the layers and then the head, going on from what the work file holds. Returns the
  /// estimated loss of every fitted matrix, worst first.
  std::vector<TensorLoss> fit(const ProgressMeter& meter);

 private:
  void fit_layer(std::size_t index, const ProgressMeter& meter);
  void drop_layer(std::size_t index, const ProgressMeter& meter);
  void fit_head(const ProgressMeter& meter);
  void fit_sublayer(LayerInWork& layer, Sublayer sublayer, const ProgressMeter& meter);
  void fit_input_projection(LayerInWork& layer, const ProgressMeter& meter);
  InputSums sum_inputs(const Matrix* matrix, const LayerRunner::Steps& steps, bool with_drift,
                       const ProgressMeter& meter);
  FloatMatrix advance_float(LayerInWork& layer, Sublayer sublayer, const ProgressMeter& meter);
  void fit_output(LayerInWork& layer, Sublayer sublayer, const FloatMatrix& wanted,
                  const ProgressMeter& meter);
  Fit make_fit(LayerInWork& layer, const MatrixRole& role) const;
  void prune_rows(Fit& fit, LayerInWork& layer);
  Hessian factorize(const FloatMatrix& sums, std::span<const Fit> fits) const;
  void undo_drift(const Hessian& hessian, const FloatMatrix& drift, std::span<Fit> fits) const;
  void round(const Hessian& hessian, std::span<const Fit> fits, std::vector<RoundedMatrix>& results,
             const ProgressMeter& meter);
  void weigh_positions(const LayerInWork& layer, std::span<const MatrixRole> roles);
  template <class Body>
  void for_sequences(const ProgressMeter& meter, const Body& body);

  const FloatModel& source_;
  const Sensitivities& sensitivities_;
  ModelBuilder& builder_;
  WorkFile& work_;
  Executor& executor_;
  std::size_t length_;
  std::size_t tokens_;
  std::size_t hidden_;
  std::size_t fitted_layers_ = 0;
  std::string stage_;
  std::vector<float> position_weights_;
  MatrixFitter matrices_;
  OuterProducts products_;
  LayerRunner runner_;
  TextState float_state_;
  TextState state_;
};

}  // namespace drywood
