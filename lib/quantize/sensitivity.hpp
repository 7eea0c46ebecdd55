// How much the model's predictions suffer from an error in each matrix.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "quantize/calibration_text.hpp"
#include "quantize/float_model.hpp"

namespace drywood {

/// An error e in a matrix's output adds a divergence of about e G eᵀ nats, where G is half of the
/// Fisher information. All is empty for a table that is only looked up.
struct Sensitivity {
  std::vector<float> prices;  ///< G's diagonal.
  /// Square blocks along G's diagonal, one below the other. Empty for the head.
  Grid blocks;
  /// The trace of G at each token of the text.
  std::vector<float> tokens;
  /// For a tied head: G of the state that the table's rows become when they are looked up.
  Grid lookups;
  /// The divergence to expect, after feedback, from rounding errors as large as the weights.
  double exposure = 0;
};

/// For each matrix of `source`, from the gradients of `copy`, a quantized form of it, on
/// `sequences`.
std::vector<Sensitivity> measure_sensitivities(const FloatModel& source, const Model& copy,
                                               std::span<const std::vector<Token>> sequences,
                                               const std::shared_ptr<Executor>& executor,
                                               const ProgressMeter& meter);

}  // namespace drywood
