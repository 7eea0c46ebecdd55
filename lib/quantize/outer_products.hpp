// Sums of outer products over tokens, from which calibration fits a matrix to its inputs.
#pragma once

#include <span>
#include <vector>

#include "quantize/hessian.hpp"

namespace drywood {

/// Sums over the tokens, where x is the float model's input and z the quantized model's.
struct InputSums {
  FloatMatrix hessian;  ///< Of z zᵀ.
  FloatMatrix drift;    ///< Of (x - z) zᵀ.
};

class OuterProducts {
 public:
  /// `executor` must outlive this.
  explicit OuterProducts(Executor& executor) : executor_(executor) {}

  /// Adds z zᵀ to the lower triangle, for each row z of `in` times its entry in `weights`. Rounding
  /// z to 7 bits adds far less to the diagonal than the damping does.
  void add_to_hessian(const float* in, std::span<const float> weights, FloatMatrix& hessian);
  /// Adds y zᵀ, for each row y of `left` and each z of the last `add_to_hessian`, with its weights.
  void add(const FloatMatrix& left, FloatMatrix& sums);
  /// Adds to both sums. If `x` is empty, there is no drift.
  void add_inputs(FloatMatrix x, const float* z, std::span<const float> weights, InputSums& sums);

 private:
  Executor& executor_;
  std::vector<float> weights_;
  tune::PackedMatrix left_;
  tune::PackedMatrix right_;
};

/// The linear estimate of the float model's input from the quantized one's.
class DriftEstimate {
 public:
  /// `drift` is that of `InputSums`, of which the share `strength` is to be undone.
  DriftEstimate(const Hessian& hessian, const FloatMatrix& drift, float strength,
                Executor& executor);

  void fold_into(FloatMatrix& weights, Executor& executor) const;

 private:
  tune::PackedMatrix estimate_;
};

}  // namespace drywood
