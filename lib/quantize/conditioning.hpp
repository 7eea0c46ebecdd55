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

using GroupFloats = std::array<float, codec::group_size>;

/// A group of weights w is stored as hadamard_rotate(w / factors) / 32. These stored values are
/// rounded one at a time, with error feedback.
struct GroupConditioning {
  GroupFloats factors;
  std::array<std::uint8_t, codec::group_size> order;  ///< The column that each step rounds.
  /// Step j rounds its own value plus feedback[j][i] times the error of each earlier step i.
  std::array<GroupFloats, codec::group_size> feedback;
  GroupFloats costs;  ///< What each step's squared rounding error costs.
};

struct Conditioning {
  /// `energies` has the mean square of each column of the weights.
  Conditioning(const Hessian& hessian, std::span<const float> energies, Executor& executor);

  std::vector<GroupConditioning> groups;  ///< One for each slot of the Hessian.
  std::vector<float> column_factors;
};

}  // namespace drywood
