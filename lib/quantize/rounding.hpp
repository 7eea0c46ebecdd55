// Round-to-nearest quantization, with a search for the scale at which each group loses least.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "codec/tile_writer.hpp"

namespace drywood {

/// The 4-bit codebook is denser near zero, as weights are. Scales are signed, so its longer end
/// serves a group whose largest weight has either sign.
constexpr std::array<std::int8_t, 16> default_codebook{-32, -26, -21, -16, -12, -9, -6, -3,
                                                       0,   3,   6,   9,   13,  17, 22, 28};

/// The same for any width. Only 3 and 4 bits use it.
constexpr std::array<std::int8_t, 16> default_codebook_for(WeightFormat format) noexcept {
  if (format == WeightFormat::int3) return {-16, -10, -6, -3, 0, 3, 7, 12};
  return default_codebook;
}

/// The integers that a matrix's codes stand for. Because they are integers, the nearest one is the
/// same throughout each half unit, which is called a cell, so rounding is a table look-up.
struct Codebook {
  /// `target` gives the format and, at 3 and 4 bits, the ascending values.
  explicit Codebook(const Matrix& target);

  /// Cell i starts at (i - cell_count / 2) / 2. They reach to ±512, which is twice the largest
  /// weight / scale that any search for a scale tries.
  static constexpr std::size_t cell_count = 2048;

  float lowest;
  float highest;
  std::array<float, cell_count> value_of{};
  std::array<std::int8_t, cell_count> code_of{};
};

class Rounder {
 public:
  explicit Rounder(const Matrix& target);

  /// `values` are below 1e30 in magnitude, and padded with zeros to whole groups.
  void round_row(std::span<const float> values, std::size_t row,
                 const codec::TileWriter& out) const;

 private:
  using Group = std::array<float, codec::group_size>;
  using Cells = std::array<std::uint32_t, codec::group_size>;

  using Trials = std::array<float, 20>;  ///< One value for each scale that is tried.

  /// Sums of products, for weights w that round to codebook values q.
  struct Fit {
    float wq = 0;
    float qq = 0;
  };

  static std::uint32_t cell_of(float halves) noexcept;
  Cells cells(const Group& weights, float scale) const noexcept;
  Fit fit(const Group& weights, float scale) const noexcept;
  float search_scale(const Group& weights) const noexcept;
  std::int8_t choose_group_scale(const Group& weights, float wanted,
                                 float row_scale) const noexcept;

  static constexpr int ratio_steps = 256;

  WeightFormat format_;
  Codebook codebook_;
  /// The codebook value that a weight gets in each trial, indexed by the weight's ratio to the
  /// largest in its group, from -1 to 1. One look-up then serves all trials.
  std::vector<Trials> trial_values_;
};

}  // namespace drywood
