#include "backend/float_ops.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "backend/backends.hpp"
#include "base/checked.hpp"
#include "base/thread_pool.hpp"
#include "codec/weights.hpp"

namespace drywood {
namespace {

/// Computes attention for rows [first, end) of one sequence and one query head.
void attend_band(const AttentionOp& op, std::size_t head, std::size_t first, std::size_t end) {
  const KvLayer& cache = op.cache;
  const std::size_t size = cache.head_size;
  const std::size_t start = window_start(cache, cache.rows[first]);
  const std::size_t length = window_end(cache.rows[end - 1]) - start;
  const std::size_t values_at = codec::KvBlock{KvType::f32, size}.values_at() / sizeof(float);
  std::vector<float> keys(length * size);
  std::vector<float> values(length * size);
  for (std::size_t i = 0; i < length; ++i) {
    const std::byte* block =
        kv_block_at(cache, cache.rows[first], head * cache.heads / op.heads, start + i);
    const float* key =
        reinterpret_cast<const float*>(block) + (start + i) % codec::block_size * size;
    std::copy_n(key, size, &keys[i * size]);
    std::copy_n(key + values_at, size, &values[i * size]);
  }

  const std::size_t rows = end - first;
  const std::size_t at = (first * op.heads + head) * size;
  std::vector<float> weights(rows * length);
  multiply_dense({.left = {op.queries + at, rows, size, op.heads * size},
                  .right = {keys.data(), size, length, size, true},
                  .out = weights.data(),
                  .out_stride = length,
                  .factor = op.scale});
  for (std::size_t r = 0; r < rows; ++r) {
    const KvRow& row = cache.rows[first + r];
    const std::span all(&weights[r * length], length);
    const std::size_t masked = window_start(cache, row) - start;
    const std::span seen = all.first(window_end(row) - start).subspan(masked);
    const float maximum = *std::max_element(seen.begin(), seen.end());
    double sum = op.sinks != nullptr ? std::exp(double{op.sinks[head]} - maximum) : 0;
    for (float& x : seen) sum += x = std::exp(std::max(x - maximum, -codec::exp_limit));
    for (float& x : seen) x /= static_cast<float>(sum);
    std::fill(all.begin(), all.first(masked).end(), 0.0F);
    std::fill(all.first(masked + seen.size()).end(), all.end(), 0.0F);
  }
  multiply_dense({.left = {weights.data(), rows, length, length},
                  .right = {values.data(), length, size, size},
                  .out = op.out + at,
                  .out_stride = op.heads * size});
}

}  // namespace

void multiply_dense(const kernels::DenseProduct& product) {
  kernels::widest_multiply_dense()(product);
}

void float_linear(const LinearOp& op, Executor& executor) {
  constexpr std::size_t band = 192;  // Weight rows that a task converts to f32.
  const Matrix& matrix = *op.weights;
  const std::size_t columns = matrix.columns;
  parallel_try(executor, ceil_div(matrix.rows, band), [&](std::size_t task, std::size_t) {
    const std::size_t first = task * band;
    const std::size_t count = std::min(band, matrix.rows - first);
    const auto weights = std::make_unique_for_overwrite<float[]>(count * columns);
    for (std::size_t i = 0; i < count; ++i) {
      codec::decode_row(matrix, first + i, &weights[i * columns]);
    }
    multiply_dense({.left = {op.in, op.rows, columns, columns},
                    .right = {weights.get(), columns, count, columns, true},
                    .out = op.out + first,
                    .out_stride = matrix.rows,
                    .accumulate = op.accumulate});
    for (std::size_t r = 0; r < op.rows && matrix.bias != nullptr; ++r) {
      for (std::size_t i = first; i < first + count; ++i) {
        op.out[r * matrix.rows + i] += matrix.bias[i];
      }
    }
  });
}

void float_attention(const AttentionOp& op, Executor& executor) {
  constexpr std::size_t most_rows = 64;
  const std::span<const KvRow> rows = op.cache.rows;
  std::vector<std::size_t> starts{0};
  for (std::size_t r = 1; r <= rows.size(); ++r) {
    if (r == rows.size() || r - starts.back() == most_rows || rows[r].pages != rows[r - 1].pages ||
        rows[r].position != rows[r - 1].position + 1) {
      starts.push_back(r);
    }
  }
  parallel_try(executor, (starts.size() - 1) * op.heads, [&](std::size_t task, std::size_t) {
    attend_band(op, task % op.heads, starts[task / op.heads], starts[task / op.heads + 1]);
  });
}

}  // namespace drywood
