#include "tune/products.hpp"

#include <algorithm>
#include <cmath>

#include "backend/float_ops.hpp"
#include "base/checked.hpp"
#include "base/thread_pool.hpp"
#include "codec/scalar.hpp"
#include "codec/tile_writer.hpp"

namespace drywood::tune {
namespace {

using codec::group_size;

constexpr float largest_value = 31;

/// One row's weights in one group, without the row's scale and the columns' factors.
std::array<float, group_size> unscaled_weights(const Matrix& matrix, std::size_t row,
                                               std::size_t group) {
  const codec::GroupValues levels = codec::read_codebook_values(matrix, row, group);
  const std::int8_t scale = matrix.group_scales[codec::group_scale_index(matrix, row, group)];
  std::array<float, group_size> weights;
  for (std::size_t c = 0; c < group_size; ++c) weights[c] = static_cast<float>(levels[c] * scale);
  if (matrix.column_factors != nullptr) codec::hadamard_rotate(weights);
  return weights;
}

/// Rounds to nearest, which is enough: the error of 2% changes a gradient only in proportion to its
/// size.
void rotate_and_round(std::span<float> values, const Matrix& target, std::size_t row,
                      std::byte* out) {
  const codec::TileWriter writer(target, out);
  codec::hadamard_rotate(values);
  const float step = codec::largest_magnitude(values) / (largest_value * 127);
  writer.write_row_scale(row, step / group_size);
  for (std::size_t g = 0; g < values.size() / group_size; ++g) {
    const std::span<float> group = values.subspan(g * group_size, group_size);
    const float largest = codec::largest_magnitude(group);
    if (largest == 0) continue;  // Its scale stays 0, so its codes do not matter.
    const float multiple = std::min(127.0F, std::ceil(largest / (largest_value * step)));
    const float inverse = 1 / (multiple * step);
    codec::GroupValues codes;
    for (std::size_t c = 0; c < group_size; ++c) {
      codes[c] = static_cast<std::int8_t>(codec::nearest_integer(group[c] * inverse));
    }
    writer.write_group(row, g, codes, multiple);
  }
}

}  // namespace

void PackedProducts::forward(const LinearOp& op) {
  const Matrix& matrix = *op.weights;
  for (std::size_t r = 0; matrix.bias != nullptr && r < op.rows; ++r) {
    std::copy_n(matrix.bias, matrix.rows, op.out + r * matrix.rows);
  }
  apply(op, false, matrix.bias != nullptr);
}

void PackedProducts::backward(const LinearOp& op) { apply(op, true, op.accumulate); }

void PackedProducts::apply(const LinearOp& op, bool transposed, bool accumulate) {
  const Matrix& matrix = *op.weights;
  DenseView weights{reinterpret_cast<const float*>(matrix.data), matrix.rows, matrix.columns,
                    matrix.columns};
  if (transposed) weights = drywood::transpose(weights);
  const auto [place, added] = places_.try_emplace({matrix.data, transposed}, places_.size());
  copies_.resize(std::max(copies_.size(), places_.size()));
  PackedMatrix& copy = copies_[place->second];
  if (added) copy.assign(weights, precision_, executor_);
  input_.assign({op.in, op.rows, weights.columns, weights.columns},
                std::max(precision_, Precision::bits8), executor_);
  multiply(input_, copy, op.out, accumulate, executor_);
}

void Int8Products::forward(const LinearOp& op) { unwrap(backend_.linear(op)); }

/// The copy is conditioned, with the source's row scales as its column factors. The Hadamard
/// rotation spreads out the outliers of the gradients, so that many can share one int8 scale.
void Int8Products::backward(const LinearOp& op) {
  const Matrix& source = *op.weights;
  auto found = copies_.find(source.data);
  if (found == copies_.end()) found = copies_.emplace(source.data, transpose(source)).first;
  Matrix matrix = found->second.matrix;
  matrix.column_factors = source.row_scales;
  if (source.column_factors != nullptr) {
    const FloatMode mode;
    scales_.assign(round_up(matrix.rows, codec::lanes), 0);
    for (std::size_t i = 0; i < matrix.rows; ++i) {
      scales_[i] = matrix.row_scales[i] * source.column_factors[i];
    }
    matrix.row_scales = scales_.data();
  }
  unwrap(backend_.linear({&matrix, op.rows, op.in, op.out, op.accumulate}));
}

Int8Products::Transposed Int8Products::transpose(const Matrix& source) const {
  Matrix matrix{.format = WeightFormat::int6,
                .rows = source.columns,
                .columns = source.rows,
                .span = codec::max_span};
  Buffer tiles(codec::tile_bytes(matrix));
  codec::attach_tiles(matrix, tiles.data());
  const std::size_t width = round_up(matrix.columns, group_size);
  const std::size_t stride =
      width + codec::lanes;  // A stride of a power of two would thrash the cache.
  parallel_try(executor_, ceil_div(matrix.rows, group_size), [&](std::size_t group, std::size_t) {
    std::vector<float> rows(group_size * stride);
    for (std::size_t r = 0; r < source.rows; ++r) {
      const std::array<float, group_size> weights = unscaled_weights(source, r, group);
      for (std::size_t c = 0; c < group_size; ++c) rows[c * stride + r] = weights[c];
    }
    const std::size_t first = group * group_size;
    for (std::size_t c = 0; c < std::min(group_size, matrix.rows - first); ++c) {
      rotate_and_round({&rows[c * stride], width}, matrix, first + c, tiles.data());
    }
  });
  return {std::move(tiles), matrix};
}

}  // namespace drywood::tune
