#include "tune/attention.hpp"

#include <algorithm>
#include <vector>

#include "backend/float_ops.hpp"
#include "base/thread_pool.hpp"
#include "tune/matrix_math.hpp"
#include "tune/row_math.hpp"

namespace drywood::tune {
namespace {

constexpr std::size_t block_rows = 64;

/// Up to `block_rows` consecutive queries of one head, and the positions that any of them sees.
class QueryBlock {
 public:
  QueryBlock(const AttentionInput& in, std::size_t head, std::size_t first)
      : in_(in),
        head_(head),
        first_(first),
        rows_(std::min(block_rows, in.rows - first)),
        start_(window_start(first)),
        seen_(first + rows_ - start_) {}

  std::size_t start() const { return start_; }
  std::size_t stride() const { return in_.heads * in_.head_size; }
  /// Where the block starts in an array that is shaped like the queries.
  std::size_t offset() const { return first_ * stride() + head_ * in_.head_size; }

  DenseView like_queries(const float* all) const {
    return {all + offset(), rows_, in_.head_size, stride()};
  }
  DenseView like_keys(const float* all) const {
    const std::size_t width = in_.kv_heads * in_.head_size;
    const std::size_t kv_head = head_ * in_.kv_heads / in_.heads;
    return {all + start_ * width + kv_head * in_.head_size, seen_, in_.head_size, width};
  }

  /// Fills `buffer` with each query's attention probabilities, which are 0 at masked positions.
  DenseView probabilities(float* buffer) const {
    multiply({like_queries(in_.queries), transpose(like_keys(in_.keys)), buffer, seen_, false,
              in_.scale});
    for (std::size_t r = 0; r < rows_; ++r) {
      float* row = buffer + r * seen_;
      const std::size_t begin = window_start(first_ + r) - start_;
      const std::size_t end = first_ + r + 1 - start_;
      std::fill(row, row + begin, 0.0F);
      softmax(row + begin, end - begin, in_.sinks != nullptr ? in_.sinks + head_ : nullptr);
      std::fill(row + end, row + seen_, 0.0F);
    }
    return {buffer, rows_, seen_, seen_};
  }

 private:
  std::size_t window_start(std::size_t position) const {
    return in_.window == 0 || position < in_.window ? 0 : position + 1 - in_.window;
  }

  const AttentionInput& in_;
  std::size_t head_;
  std::size_t first_;
  std::size_t rows_;
  std::size_t start_;
  std::size_t seen_;
};

/// `parts` is [heads][rows][head_size]. Sums the heads that share a KV head.
void sum_heads(const AttentionInput& in, const std::vector<std::vector<float>>& parts,
               std::size_t kv_head, float* out) {
  const std::size_t shared = in.heads / in.kv_heads;
  for (std::size_t r = 0; r < in.rows; ++r) {
    float* sum = out + (r * in.kv_heads + kv_head) * in.head_size;
    std::fill_n(sum, in.head_size, 0.0F);
    for (std::size_t head = kv_head * shared; head < (kv_head + 1) * shared; ++head) {
      for (std::size_t c = 0; c < in.head_size; ++c) sum[c] += parts[head][r * in.head_size + c];
    }
  }
}

}  // namespace

void attend(const AttentionInput& in, float* out, Executor& executor) {
  parallel_try(executor, in.heads, [&](std::size_t head, std::size_t /*worker*/) {
    std::vector<float> buffer(block_rows * in.rows);
    for (std::size_t first = 0; first < in.rows; first += block_rows) {
      const QueryBlock block(in, head, first);
      multiply({block.probabilities(buffer.data()), block.like_keys(in.values),
                out + block.offset(), block.stride()});
    }
  });
}

void attend_backward(const AttentionInput& in, const float* d_out, const AttentionGradients& d_in,
                     Executor& executor) {
  const std::size_t size = in.head_size;
  std::vector<std::vector<float>> d_keys(in.heads);
  std::vector<std::vector<float>> d_values(in.heads);
  parallel_try(executor, in.heads, [&](std::size_t head, std::size_t /*worker*/) {
    std::vector<float> buffer(2 * block_rows * in.rows);
    float* d_buffer = buffer.data() + block_rows * in.rows;
    d_keys[head].resize(in.rows * size);
    d_values[head].resize(in.rows * size);
    for (std::size_t first = 0; first < in.rows; first += block_rows) {
      const QueryBlock block(in, head, first);
      const DenseView probabilities = block.probabilities(buffer.data());
      const DenseView d_block = block.like_queries(d_out);
      const std::size_t seen = probabilities.columns;
      multiply(
          {transpose(probabilities), d_block, &d_values[head][block.start() * size], size, true});
      multiply({d_block, transpose(block.like_keys(in.values)), d_buffer, seen});
      for (std::size_t r = 0; r < probabilities.rows; ++r) {
        softmax_backward(probabilities.data + r * seen, seen, d_buffer + r * seen);
      }
      const DenseView d_scores{d_buffer, probabilities.rows, seen, seen};
      multiply({d_scores, block.like_keys(in.keys), d_in.queries + block.offset(), block.stride(),
                false, in.scale});
      multiply({transpose(d_scores), block.like_queries(in.queries),
                &d_keys[head][block.start() * size], size, true, in.scale});
    }
  });
  parallel_for(executor, in.kv_heads, [&](std::size_t kv_head, std::size_t /*worker*/) {
    sum_heads(in, d_keys, kv_head, d_in.keys);
    sum_heads(in, d_values, kv_head, d_in.values);
  });
}

}  // namespace drywood::tune
