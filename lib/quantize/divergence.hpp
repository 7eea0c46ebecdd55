// How far a model's predictions are from the float model's, on text that it was not fitted to.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "quantize/calibration_text.hpp"
#include "quantize/layer_runner.hpp"

namespace drywood {

struct Divergence {
  double nats = 0;  ///< The mean KL divergence of the next token.
  double top1 = 0;  ///< The share of positions at which the likeliest tokens agree.
};

/// The float model's predictions at every position of some sequences. It keeps the last layer's
/// output, which is far smaller than the logits.
class FloatPredictions {
 public:
  /// Runs `source`, which must outlive this, a layer at a time.
  FloatPredictions(const FloatModel& source, Sequences sequences,
                   std::shared_ptr<Executor> executor, const ProgressMeter& meter = {});
  FloatPredictions(const FloatPredictions&) = delete;
  FloatPredictions& operator=(const FloatPredictions&) = delete;

  /// Runs quantized `model` with pages of each of `types`.
  std::vector<Divergence> compare(const Model& model, std::span<const KvType> types,
                                  const ProgressMeter& meter = {});

 private:
  Sequences sequences_;
  std::shared_ptr<Executor> executor_;
  LayerRunner float_runner_;
  TextState state_;
  FloatMatrix head_;
};

/// Sums, over the first `rows` rows of logits, how far `found` is from `wanted`.
Divergence sum_divergences(const FloatMatrix& wanted, const FloatMatrix& found, std::size_t rows,
                           Executor& executor);

}  // namespace drywood
