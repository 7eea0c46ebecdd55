// Small square matrices in double precision, with a row and a column for each weight of a group.
#pragma once

#include <array>

#include "codec/constants.hpp"
#include "quantize/float_matrix.hpp"

namespace drywood {

using GroupVector = std::array<double, codec::group_size>;
using GroupMatrix = std::array<GroupVector, codec::group_size>;

/// sum += factor * values.
inline void add_multiple(GroupVector& sum, double factor, const GroupVector& values) {
  for (std::size_t c = 0; c < sum.size(); ++c) sum[c] += factor * values[c];
}

inline GroupMatrix transposed(const GroupMatrix& square) {
  GroupMatrix out;
  for (std::size_t r = 0; r < out.size(); ++r) {
    for (std::size_t c = 0; c < out.size(); ++c) out[c][r] = square[r][c];
  }
  return out;
}

inline GroupMatrix operator*(const GroupMatrix& left, const GroupMatrix& right) {
  GroupMatrix out{};
  for (std::size_t r = 0; r < out.size(); ++r) {
    for (std::size_t k = 0; k < out.size(); ++k) add_multiple(out[r], left[r][k], right[k]);
  }
  return out;
}

/// The inverse of the upper triangle.
inline GroupMatrix invert_upper(const GroupMatrix& upper) {
  GroupMatrix out{};
  for (std::size_t r = out.size(); r-- > 0;) {
    out[r][r] = 1 / upper[r][r];
    for (std::size_t k = r + 1; k < out.size(); ++k) {
      add_multiple(out[r], -upper[r][k] / upper[r][r], out[k]);
    }
  }
  return out;
}

inline FloatMatrix to_floats(const GroupMatrix& square) {
  FloatMatrix out(square.size(), square.size());
  for (std::size_t r = 0; r < out.rows; ++r) {
    for (std::size_t c = 0; c < out.rows; ++c) out[r][c] = static_cast<float>(square[r][c]);
  }
  return out;
}

}  // namespace drywood
