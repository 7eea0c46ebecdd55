// Rounding with data: the weights that are still floats make up for each error.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "quantize/conditioning.hpp"
#include "quantize/row_order.hpp"

namespace drywood {

/// For bell-shaped weights, which is what the turn leaves. A table within ±32 would leave a tenth
/// less error, but one within ±16 lets AVX2 add twice as many products in 16 bits.
constexpr std::array<std::int8_t, 16> calibrated_levels{-16, -12, -9, -7, -5, -3, -1, 0,
                                                        1,   2,   4,  6,  8,  10, 12, 15};

class FeedbackRounder {
 public:
  /// `target` gives the format, shape and ascending levels. All three must outlive the rounder.
  FeedbackRounder(const Matrix& target, const Curvature& curvature,
                  const Conditioning& conditioning);

  /// Rounds `weights` into `out`, the target's zeroed bytes, and returns the cost of the errors.
  /// Now and then it tells `advance` how many more rows are done.
  double round(const Grid& weights, const RowOrder& order, std::byte* out, Executor& executor,
               const std::function<void(std::size_t)>& advance) const;

 private:
  struct Choice;

  Choice search(const GroupConditioning& group, const GroupFloats& stored, float row_scale) const;
  float row_scale_for(const float* placed) const;
  double round_block(const Grid& weights, const RowOrder& order, std::size_t first,
                     std::byte* out) const;

  static constexpr std::size_t cell_count = 1024;

  const Matrix& target_;
  const Curvature& curvature_;
  const Conditioning& conditioning_;
  std::array<float, cell_count> level_of_{};
  std::array<std::int8_t, 256> code_of_{};  ///< By level, as a byte.
  float lowest_;
  float highest_;
};

}  // namespace drywood
