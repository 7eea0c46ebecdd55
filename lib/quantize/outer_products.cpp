#include "quantize/outer_products.hpp"

#include <cmath>

#include "tune/row_math.hpp"

namespace drywood {

void OuterProducts::add_to_hessian(const float* in, std::span<const float> weights,
                                   FloatMatrix& hessian) {
  const std::size_t width = hessian.rows;
  const std::size_t rows = weights.size();
  std::vector<float> squares(rows);
  for (std::size_t t = 0; t < rows; ++t)
    squares[t] = tune::dot(in + t * width, in + t * width, width);
  // The massive activations of a few positions would drown those of all others.
  const float limit = 64 * median_of(squares);
  weights_.assign(weights.begin(), weights.end());
  for (std::size_t t = 0; t < rows; ++t) {
    if (squares[t] > limit && limit > 0) weights_[t] *= std::sqrt(limit / squares[t]);
  }
  right_.assign(transpose({in, rows, width, width}), tune::Precision::bits7, executor_,
                weights_.data());
  add_gram_blocks(right_, hessian.rows, hessian[0], executor_);
}

void OuterProducts::add(const FloatMatrix& left, FloatMatrix& sums) {
  left_.assign(transpose(left.view()), tune::Precision::bits8, executor_, weights_.data());
  multiply(left_, right_, sums[0], true, executor_);
}

void OuterProducts::add_inputs(FloatMatrix x, const float* z, std::span<const float> weights,
                               InputSums& sums) {
  add_to_hessian(z, weights, sums.hessian);
  if (x.rows == 0) return;
  tune::add_multiple(-1, z, x.values.size(), x[0]);
  add(x, sums.drift);
}

DriftEstimate::DriftEstimate(const Hessian& hessian, const FloatMatrix& drift, float strength,
                             Executor& executor) {
  FloatMatrix estimate(drift.rows, drift.columns);
  hessian.add_solution(drift, strength, estimate, executor);
  estimate_.assign(transpose(estimate.view()), tune::Precision::bits12, executor);
}

void DriftEstimate::fold_into(FloatMatrix& weights, Executor& executor) const {
  multiply({weights.view(), tune::Precision::bits12, executor}, estimate_, weights[0], true,
           executor);
}

}  // namespace drywood
