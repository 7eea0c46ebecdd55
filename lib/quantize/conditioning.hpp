// Conditioning removes outliers before rounding. Each column is scaled to balance its weights
// against its inputs, as in SmoothQuant (Xiao et al., 2022), and each group then gets a Hadamard
// rotation, as in QuIP# (Tseng et al., 2024).
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "quantize/hessian.hpp"

namespace drywood {

/// A group of weights w is stored as hadamard_rotate(w / factors) / 32. These stored values are
/// rounded one at a time, with error feedback.
struct GroupConditioning {
  std::array<std::uint8_t, codec::group_size> order{};  ///< The column that each step rounds.
  kernels::RoundingSteps steps{};
  /// A row of weights times this gives the stored values in the order of the steps.
  FloatMatrix to_stored{codec::group_size, codec::group_size};
  FloatMatrix from_stored{codec::group_size, codec::group_size};
};

struct Conditioning {
  /// `energies` has the mean square of each column of the weights. `even` gives all groups stored
  /// values of one size, which suits group scales that have a narrow range.
  Conditioning(const Hessian& hessian, std::span<const float> energies, bool even,
               Executor& executor);
  /// Keeps the column factors of `shared`, for inputs that have another Hessian.
  Conditioning(const Hessian& hessian, const Conditioning& shared, Executor& executor);

  std::vector<GroupConditioning> groups;  ///< One for each slot of the Hessian.
  std::vector<float> column_factors;
  std::vector<GroupVector> group_factors;  ///< The same before rounding, padded to whole groups.
};

}  // namespace drywood
