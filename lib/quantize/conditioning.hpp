// The column factors of a matrix, and what an error costs once its groups are scaled and turned.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "quantize/curvature.hpp"

namespace drywood {

using GroupFloats = std::array<float, codec::group_size>;

/// A weight is stored as turn(w / factors) / 32, and these stored values are rounded in steps.
struct GroupConditioning {
  GroupFloats factors;
  std::array<std::uint8_t, codec::group_size> order;  ///< The column that each step rounds.
  /// Step j aims at its own value plus carry[j][i] times the error of each earlier step i.
  std::array<GroupFloats, codec::group_size> carry;
  GroupFloats costs;  ///< Of the square by which each step misses its aim.
};

struct Conditioning {
  /// `energies` has the mean square of each column of the weights.
  Conditioning(const Curvature& curvature, std::span<const float> energies, Executor& executor);

  std::vector<GroupConditioning> groups;  ///< By place.
  std::vector<float> column_factors;
};

}  // namespace drywood
