#include "tune/recurrence.hpp"

#include <algorithm>
#include <vector>

#include "backend/backends.hpp"
#include "base/thread_pool.hpp"
#include "tune/row_math.hpp"

namespace drywood::tune {

void recur_backward(const RecurrenceOp& op, std::size_t rows, const float* d_out,
                    const RecurrenceGradients& d_in, Executor& executor) {
  const std::size_t size = op.key_size;
  const std::size_t heads = op.value_heads;
  const std::size_t width = heads * op.value_size;
  // For each value head, the gradients by its queries and then by its keys.
  std::vector<std::vector<float>> parts(heads);
  parallel_try(executor, heads, [&](std::size_t head, std::size_t /*worker*/) {
    const std::size_t first = key_head_of(op, head) * size;
    // Rows that lie a power of two apart would compete for a few sets of the cache.
    std::vector<float> inputs(2 * rows * size);
    std::vector<ChannelRow> steps(rows);
    for (std::size_t r = 0; r < rows; ++r) {
      std::copy_n(op.queries + r * op.key_stride + first, size, &inputs[r * size]);
      std::copy_n(op.keys + r * op.key_stride + first, size, &inputs[(rows + r) * size]);
      steps[r].decay = op.decays[r * heads + head];
      steps[r].strength = op.strengths[r * heads + head];
    }
    parts[head].resize(inputs.size());
    std::vector<float> scratch((rows + 2) * size);
    const float skip = op.skip != nullptr ? op.skip[head] : 0;
    for (std::size_t c = head * op.value_size; c < (head + 1) * op.value_size; ++c) {
      for (std::size_t r = 0; r < rows; ++r) {
        steps[r].value = op.values[r * width + c];
        steps[r].d_out = d_out[r * width + c];
      }
      channel_backward(op.delta_rule, steps, size, inputs.data(), parts[head].data(),
                       scratch.data());
      for (std::size_t r = 0; r < rows; ++r) {
        d_in.values[r * width + c] += steps[r].d_value + skip * steps[r].d_out;
      }
    }
    for (std::size_t r = 0; r < rows; ++r) {
      d_in.decays[r * heads + head] += steps[r].d_decay;
      d_in.strengths[r * heads + head] += steps[r].d_strength;
    }
  });
  parallel_for(executor, rows, [&](std::size_t r, std::size_t /*worker*/) {
    for (std::size_t head = 0; head < heads; ++head) {
      const std::size_t at = r * op.key_stride + key_head_of(op, head) * size;
      add_multiple(1, &parts[head][r * size], size, d_in.queries + at);
      add_multiple(1, &parts[head][(rows + r) * size], size, d_in.keys + at);
    }
  });
}

}  // namespace drywood::tune
