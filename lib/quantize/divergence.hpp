// How far a model's predictions are from the float model's, on text that it was not fitted to.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "quantize/calibration_text.hpp"
#include "quantize/float_model.hpp"
#include "tune/tuner.hpp"

namespace drywood {

using tune::Divergence;

/// The float model's predictions at every position of some sequences. It keeps the input of the
/// head, which is far smaller than the logits.
class FloatPredictions {
 public:
  /// Runs `source` a layer at a time.
  FloatPredictions(const FloatModel& source, Sequences sequences,
                   std::shared_ptr<Executor> executor, const ProgressMeter& meter = {});

  /// Runs quantized `model` with pages of each of `types`.
  std::vector<Divergence> compare(const Model& model, std::span<const KvType> types,
                                  const ProgressMeter& meter = {}) const;
  /// The same with the model's own type.
  Divergence compare(const Model& model, const ProgressMeter& meter = {}) const;

 private:
  Sequences sequences_;
  std::shared_ptr<Executor> executor_;
  float logit_cap_;
  Grid normed_;
  Grid head_;
};

/// Turns a row of logits into log probabilities, and returns the likeliest token.
std::size_t to_log_probabilities(std::span<float> logits);

/// KL(wanted, found), from log probabilities.
double divergence_of(std::span<const float> wanted, std::span<const float> found);

}  // namespace drywood
