// The one definition of a percentile that the profile uses.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <vector>

namespace drywood::cli::profile {

/// By nearest rank, so it is always one of the values. `percent` is from 1 to 100.
inline std::optional<double> percentile(std::vector<double> values, std::size_t percent) {
  if (values.empty()) return std::nullopt;
  const auto rank = static_cast<std::ptrdiff_t>((percent * values.size() + 99) / 100);
  std::nth_element(values.begin(), values.begin() + rank - 1, values.end());
  return *(values.begin() + rank - 1);
}

}  // namespace drywood::cli::profile
