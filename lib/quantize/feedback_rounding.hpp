// GPTQ-style error feedback (Frantar et al., 2022): the weights that are still floats compensate
// for each rounding error. It runs along the columns with the Hessian of the inputs, and along the
// rows with the Fisher information of the outputs.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "quantize/code_descent.hpp"
#include "quantize/rounding.hpp"

namespace drywood {

/// Suits Gaussian weights, which is what the Hadamard rotation leaves. A codebook within ±32 would
/// leave a tenth less error, but one within ±16 lets AVX2 add twice as many products in 16 bits.
constexpr std::array<std::int8_t, 16> calibrated_codebook_for(WeightFormat format) noexcept {
  if (format == WeightFormat::int3) return {-16, -10, -6, -2, 1, 5, 9, 14};
  return {-16, -12, -9, -7, -5, -3, -1, 0, 1, 2, 4, 6, 8, 10, 12, 15};
}

/// The group scales of the foldable form. Times -16 to 15, each fits a signed byte.
constexpr std::array<std::int8_t, 16> nibble_scales{-7, -6, -5, -4, -3, -2, -1, 1,
                                                    2,  3,  4,  5,  6,  7,  8,  8};

/// The order and the coefficients of error feedback between rows. Rows are rounded in steps, in
/// blocks that do not depend on each other.
struct RowOrder {
  /// The arguments are those of `Sensitivities`. Without blocks there is no feedback.
  RowOrder(const FloatMatrix& weights, std::span<const float> row_costs,
           const FloatMatrix& fisher_blocks, Executor& executor);

  /// For several matrices that share their outputs: the rows' costs alone decide the order.
  RowOrder(std::span<const float> row_costs, const FloatMatrix& fisher_blocks, Executor& executor)
      : RowOrder({std::vector(row_costs.size(), 1.0F).data(), row_costs.size(), 1}, row_costs,
                 fisher_blocks, executor) {}

  /// The matrix G by which the errors of `count` steps from `first`, one block, cost trace(Eᵀ G E).
  FloatMatrix curvature(std::size_t first, std::size_t count) const;

  std::size_t block_rows;
  std::vector<std::size_t> rows;  ///< The row that each step rounds.
  /// For each step, how much of the error of each earlier step in its block is added to its row.
  /// Empty if there is no feedback.
  FloatMatrix feedback;
  std::vector<float> costs;  ///< What each step's squared rounding error costs.
};

class FeedbackRounder {
 public:
  /// `target` gives the format, the shape and the ascending codebook. All three must outlive the
  /// rounder.
  FeedbackRounder(const Matrix& target, const Hessian& hessian, const Conditioning& conditioning);

  /// Makes `round` go on with coordinate descent, which takes about 2% off the cost.
  void add_descent(Executor& executor) {
    descent_.emplace(hessian_, conditioning_, grid_, executor);
  }

  /// Rounds `weights` into `out`, the target's zeroed bytes, and returns the cost of the errors.
  /// Now and then it tells `advance` how many more rows are done.
  double round(const FloatMatrix& weights, const RowOrder& order, std::byte* out,
               Executor& executor, const std::function<void(std::size_t)>& advance) const;

 private:
  struct Choice;

  using Trials = std::array<float, kernels::ScaleSearch::max_trials>;

  std::size_t list_scales(const float* stored, float row_scale, Trials& out) const;
  Choice search(const GroupConditioning& group, const float* stored, float row_scale) const;
  std::vector<float> row_scales_for(const FloatMatrix& permuted) const;
  double round_block(const FloatMatrix& weights, const RowOrder& order, std::size_t first,
                     std::byte* out) const;
  codec::GroupValues codes_of(const float* integers, std::size_t slot) const;

  const Matrix& target_;
  const Hessian& hessian_;
  const Conditioning& conditioning_;
  Codebook codebook_;
  kernels::RoundingGrid grid_;
  std::optional<CodeDescent> descent_;
};

}  // namespace drywood
