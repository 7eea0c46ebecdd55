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
  double read = 0;             ///< Positions whose pages are read, once for each sequence.

  /// This step, with `count` more tokens for a sequence that holds `position`.
  [[nodiscard]] StepShape with(const kv::PageGroups& groups, std::size_t position,
                               std::size_t count, bool logits) const noexcept;
};

/// Time is a constant plus a weighted sum of the shape's fields. Rows have four weights, since the
/// first few hide behind the time it takes to read the model. The logarithms of the weights are
/// tracked by an extended Kalman filter, so that they stay positive, errors count in proportion,
/// and an hour of decoding does not erase what was learned about prefill.
class CostModel {
 public:
  CostModel() noexcept;

  Time predict(const StepShape& shape) const noexcept;
  void observe(const StepShape& shape, Time elapsed) noexcept;

  /// Until a step has run, predictions are good only for comparing with each other.
  bool has_scale() const noexcept { return observations_ != 0; }
  /// Whether enough steps have run to trust a prediction within a factor of two.
  bool calibrated() const noexcept { return observations_ >= 16; }

 private:
  static constexpr std::size_t terms = 8;
  using Vector = std::array<double, terms>;

  Vector parts(const StepShape& shape) const noexcept;

  Vector weights_;
  std::array<Vector, terms> covariance_{};
  std::size_t observations_ = 0;
};

}  // namespace drywood::scheduler
