// Float matrices in memory, for calibration.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backend/float_ops.hpp"
#include "base/checked.hpp"
#include "tune/matrix_math.hpp"

namespace drywood {

/// A row-major matrix that owns its values, which start as zeros.
struct FloatMatrix {
  FloatMatrix() = default;
  FloatMatrix(std::size_t height, std::size_t width)
      : rows(height), columns(width), values(checked_mul(height, width)) {}
  /// A copy of packed rows.
  FloatMatrix(const float* data, std::size_t height, std::size_t width)
      : rows(height), columns(width), values(data, data + height * width) {}

  float* operator[](std::size_t row) { return values.data() + row * columns; }
  const float* operator[](std::size_t row) const { return values.data() + row * columns; }

  DenseView view() const { return block(0, 0, rows, columns); }
  DenseView block(std::size_t row, std::size_t column, std::size_t height,
                  std::size_t width) const {
    return {(*this)[row] + column, height, width, columns};
  }

  /// A view of it as the weights of a linear layer.
  Matrix matrix(const float* bias = nullptr) const {
    return {.rows = rows,
            .columns = columns,
            .data = reinterpret_cast<const std::byte*>(values.data()),
            .bias = bias};
  }

  std::size_t rows = 0;
  std::size_t columns = 0;
  std::vector<float> values;
};

template <class T>
std::vector<T> pick(const T* values, std::span<const std::size_t> indices) {
  std::vector<T> picked;
  picked.reserve(indices.size());
  for (const std::size_t index : indices) picked.push_back(values[index]);
  return picked;
}

FloatMatrix pick_rows(const FloatMatrix& matrix, std::span<const std::size_t> rows);
FloatMatrix pick_columns(const FloatMatrix& matrix, std::span<const std::size_t> columns);

/// Replaces the upper triangle of a positive definite H with R, where H = Rᵀ R, and spoils the
/// rest. Returns false if H is not positive definite. Columns past the square are ignored.
bool factorize_cholesky(FloatMatrix& square, Executor& executor);

/// Copies the lower triangle to the upper.
void symmetrize(FloatMatrix& square);
/// NaN counts as larger than all.
float median_of(std::vector<float> values);

}  // namespace drywood
