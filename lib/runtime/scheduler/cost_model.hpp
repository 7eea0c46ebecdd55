// Predicts how long a step takes on this machine, from the steps that ran on it.
#pragma once

#include <array>
#include <cstddef>

#include "base/clock.hpp"
#include "kv/page_groups.hpp"

namespace drywood::scheduler {

/// What a step's time depends on. Positions are averaged over the groups of layers.
struct StepShape {
  std::size_t rows = 0;        ///< Tokens that pass through the layers.
  std::size_t logit_rows = 0;  ///< Those that pass through the output head too.
  double attended = 0;         ///< Pairs of a row and a position that it attends to.
  double read = 0;             ///< Positions that are read, counted once for each sequence.

  /// This step, with some tokens of one more sequence. `logits` says whether its last one has any.
  [[nodiscard]] StepShape with(const kv::Traffic& added, bool logits) const noexcept {
    return {rows + added.rows, logit_rows + (logits ? 1 : 0), attended + added.attended,
            read + added.read};
  }
};

/// Models a step's time as a constant plus a weighted sum of the shape's fields. Rows have five
/// weights, for five ranges, because the first few rows cost little while a step is bound by
/// reading the model. An extended Kalman filter tracks the logarithms of the weights. That keeps
/// them positive, makes errors relative, and keeps long decoding from erasing what was learned
/// about prefill.
class CostModel {
 public:
  /// `expert_share` is the share of a layer's experts that one row uses, or 0 if there are none.
  /// Each further row then reads more weights, until all experts are in use.
  explicit CostModel(double expert_share = 0) noexcept;

  Time predict(const StepShape& shape) const noexcept;
  void observe(const StepShape& shape, Time elapsed) noexcept;

  /// Until a step has run, predictions are good only for comparing with each other.
  bool has_scale() const noexcept { return observations_ != 0; }
  /// Whether enough steps have run to trust a prediction within a factor of two.
  bool calibrated() const noexcept { return observations_ >= 16; }

 private:
  static constexpr std::size_t terms = 10;
  using Vector = std::array<double, terms>;

  Vector parts(const StepShape& shape) const noexcept;

  double expert_share_;
  Vector weights_;
  std::array<Vector, terms> covariance_{};
  std::size_t observations_ = 0;
};

}  // namespace drywood::scheduler
