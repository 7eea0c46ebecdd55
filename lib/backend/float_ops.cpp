#include "backend/float_ops.hpp"

#include <Eigen/Core>

#include "backend/backends.hpp"
#include "base/checked.hpp"
#include "base/thread_pool.hpp"
#include "codec/weights.hpp"

namespace drywood {
namespace {

using Eigen::Index;
using Rows = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

Index as_index(std::size_t size) { return static_cast<Index>(size); }

}  // namespace

void float_linear(const LinearOp& op, Executor& executor) {
  constexpr std::size_t band = 96;  // Weight rows that a task converts to f32.
  const Matrix& matrix = *op.weights;
  const Eigen::Map<const Rows> in(op.in, as_index(op.rows), as_index(matrix.columns));
  parallel_try(executor, ceil_div(matrix.rows, band), [&](std::size_t task, std::size_t) {
    const std::size_t first = task * band;
    const std::size_t count = std::min(band, matrix.rows - first);
    Rows weights(count, matrix.columns);
    for (std::size_t i = 0; i < count; ++i) {
      codec::decode_row(matrix, first + i, weights.data() + i * matrix.columns);
    }
    const Rows product = in * weights.transpose();
    for (std::size_t r = 0; r < op.rows; ++r) {
      float* out = op.out + r * matrix.rows + first;
      for (std::size_t i = 0; i < count; ++i) {
        const float bias = matrix.bias != nullptr ? matrix.bias[first + i] : 0;
        out[i] = (op.accumulate ? out[i] : 0) + (product.data()[r * count + i] + bias);
      }
    }
  });
}

void float_attention(const AttentionOp& op, Executor& executor) {
  const KvLayer& cache = op.cache;
  const Index size = as_index(cache.head_size);
  const std::size_t values_at = codec::KvBlock{KvType::f32, cache.head_size}.values_at();
  parallel_try(executor, op.heads * cache.rows.size(), [&](std::size_t task, std::size_t) {
    const std::size_t head = task / cache.rows.size();
    const std::size_t r = task % cache.rows.size();
    const KvRow& row = cache.rows[r];
    const std::size_t start = window_start(cache, row);
    const auto next = [](std::size_t position) {
      return round_up(position + 1, codec::block_size);
    };
    const auto block = [&](std::size_t first, std::size_t part) {
      const std::byte* at = kv_block_at(cache, row, head * cache.heads / op.heads, first) + part;
      return Eigen::Map<const Rows>(
          reinterpret_cast<const float*>(at) + first % codec::block_size * cache.head_size,
          as_index(std::min(next(first), row.position + 1) - first), size);
    };
    const std::size_t at = (r * op.heads + head) * cache.head_size;
    const Eigen::Map<const Eigen::VectorXf> query(op.queries + at, size);
    Eigen::Map<Eigen::VectorXf> out(op.out + at, size);

    Eigen::VectorXf weights(row.position + 1 - start);
    for (std::size_t first = start; first <= row.position; first = next(first)) {
      const auto keys = block(first, 0);
      weights.segment(as_index(first - start), keys.rows()).noalias() = keys * query;
    }
    weights = ((weights.array() - weights.maxCoeff()) * op.scale).max(-codec::exp_limit).exp();
    out.setZero();
    for (std::size_t first = start; first <= row.position; first = next(first)) {
      const auto values = block(first, values_at);
      out.noalias() += values.transpose() * weights.segment(as_index(first - start), values.rows());
    }
    out /= weights.sum();
  });
}

}  // namespace drywood
