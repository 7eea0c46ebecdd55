// Rounding a float matrix without data: each group gets the scale that loses least.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "codec/weights.hpp"

namespace drywood {

/// Denser near zero, as weights are. Scales are signed, so the longer end serves either sign.
constexpr std::array<std::int8_t, 16> default_levels{-32, -26, -21, -16, -12, -9, -6, -3,
                                                     0,   3,   6,   9,   13,  17, 22, 28};

/// The integers that a quantized matrix's codes stand for.
std::vector<int> levels_of(const Matrix& target);

/// Levels are integers, so the nearest one is the same across each half unit: a cell. Returns its
/// index for one of `cells` that lie evenly around zero.
std::size_t nearest_to_cell(std::span<const int> levels, std::size_t cell, std::size_t cells);

class Rounder {
 public:
  /// `target` gives the format, shape and ascending levels, and must outlive the rounder.
  explicit Rounder(const Matrix& target);

  /// Rounds one tile of `source` into `out`, the zeroed bytes of the whole matrix. Threads may work
  /// on different tiles. Returns false if a weight is not finite.
  bool round_tile(const Matrix& source, std::size_t tile, std::byte* out) const;
  /// The same for one row, whose `values` are padded with zeros to whole groups.
  bool round_row(std::span<const float> values, std::size_t row, std::byte* out) const;

 private:
  using Group = std::array<float, codec::group_size>;
  using Cells = std::array<std::uint32_t, codec::group_size>;

  using Trials = std::array<float, 20>;  ///< One value for each scale that is tried.

  /// For weights w rounded to levels q.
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

  // The cells reach to ±512, twice as far as any scale that is tried can throw a weight.
  static constexpr std::size_t cell_count = 2048;
  static constexpr int share_steps = 256;

  const Matrix& target_;
  std::array<float, cell_count> level_of_{};
  std::array<std::int8_t, cell_count> code_of_{};
  /// A weight's level in every trial, by its share of the group's largest weight, from -1 to 1.
  /// One look-up then serves all trials.
  std::vector<Trials> trial_levels_;
};

}  // namespace drywood
