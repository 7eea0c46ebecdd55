#include "backend/low_rank.hpp"

#include <algorithm>

#include "base/checked.hpp"
#include "base/error.hpp"
#include "base/memory.hpp"
#include "base/thread_pool.hpp"
#include "codec/scalar.hpp"

namespace drywood {
namespace {

using codec::lanes;
using codec::quad;

std::size_t index_of(const LowRankUpdates& updates, const Matrix* base) noexcept {
  return static_cast<std::size_t>(std::ranges::find(updates.bases, base) - updates.bases.begin());
}

void quantize_inner(std::span<const float> values, kernels::LowRankInput& out) noexcept {
  std::int8_t rounded[codec::max_rank];
  out.scale = codec::quantize_span(values, rounded);
  for (std::size_t k = 0; k < round_up(values.size(), quad); ++k) {
    // A NaN may round to -128, which has no negation.
    const int value = k < values.size() ? std::max<int>(rounded[k], -127) : 0;
    out.quads[k / quad][0][k % quad] = static_cast<std::int8_t>(std::max(value, 0));
    out.quads[k / quad][1][k % quad] = static_cast<std::int8_t>(std::max(-value, 0));
  }
}

void expand_plainly(const LowRank& weights, std::span<const float> inner,
                    std::span<float> out) noexcept {
  kernels::LowRankInput in;
  quantize_inner(inner, in);
  const std::size_t quads = ceil_div(inner.size(), quad);
  const auto* codes = reinterpret_cast<const std::int8_t*>(weights.b);
  for (std::size_t i = 0; i < out.size(); ++i) {
    std::int32_t sum = 0;
    for (std::size_t k = 0; k < quads; ++k) {
      const std::int8_t* four = codes + ((i / lanes * quads + k) * lanes + i % lanes) * quad;
      for (std::size_t j = 0; j < quad; ++j)
        sum += four[j] * (in.quads[k][0][j] - in.quads[k][1][j]);
    }
    out[i] += static_cast<float>(sum) * (in.scale * weights.b_scales[i / lanes]);
  }
}

void expand_low_rank(const kernels::KernelSet& kernels, const LowRankUpdates& updates,
                     std::size_t first_row, const kernels::MatmulTask& done) noexcept {
  const std::size_t index = index_of(updates, done.weights);
  const std::size_t first = done.first_tile * lanes;
  for (const LowRankUpdates::Run& run : updates.runs) {
    const LowRank* weights = run.weights[index];
    const std::size_t row = std::max(run.first, first_row);
    const std::size_t end = std::min(run.first + run.rows, first_row + done.rows);
    if (weights == nullptr || row >= end) continue;
    const std::size_t quads = ceil_div(weights->a.rows, quad);
    kernels.add_low_rank({.codes = weights->b + first * quads * quad,
                          .scales = weights->b_scales + done.first_tile,
                          .quads = quads,
                          .outputs = std::min(done.tiles * lanes, done.weights->rows - first),
                          .in = updates.inner[index] + row,
                          .rows = end - row,
                          .out = done.out + (row - first_row) * done.out_stride,
                          .out_stride = done.out_stride});
  }
}

/// Many adapters take about as long to read as the model, whose product with a few rows is bound by
/// arithmetic. So each tile of that product fetches an equal part of the next layer's adapters.
void matmul_and_prefetch(const kernels::KernelSet& kernels, const LowRankUpdates& updates,
                         const kernels::MatmulTask& task) noexcept {
  const std::size_t index = index_of(updates, task.weights);
  const std::size_t tiles = ceil_div(task.weights->rows, lanes);
  const std::size_t steps = ceil_div(task.weights->columns, codec::group_size) * (task.rows / 2);
  const std::size_t parts = ceil_div(tiles, updates.runs.size());  // Of each run's bytes.
  const std::size_t end = task.first_tile + task.tiles;
  kernels::MatmulTask one = task;
  one.tiles = 1;
  for (std::size_t run = task.first_tile / parts; one.first_tile < end; ++run) {
    const LowRank* weights = updates.runs[run].weights[index];
    const auto next = weights != nullptr ? weights->next : std::span<const std::byte>();
    const std::size_t bytes = next.size() / parts;
    one.aside_step = std::min(ceil_div(bytes, steps), cache_line);
    for (; one.first_tile < std::min(end, (run + 1) * parts); ++one.first_tile, one.out += lanes) {
      one.aside = next.data() + (one.first_tile - run * parts) * bytes;
      kernels.matmul(one, nullptr);
    }
  }
}

}  // namespace

void shrink_low_rank(const kernels::KernelSet& kernels, Executor& executor,
                     const LowRankUpdates* updates, std::initializer_list<const Matrix*> bases,
                     const kernels::ActivationGroup* in) noexcept {
  if (updates == nullptr) return;
  parallel_for(executor, updates->runs.size(), [&](std::size_t task, std::size_t /*worker*/) {
    const LowRankUpdates::Run& run = updates->runs[task];
    float inner[LowRankUpdates::max_run_rows * codec::max_rank];
    for (const Matrix* base : bases) {
      const std::size_t index = index_of(*updates, base);
      if (run.weights[index] == nullptr) continue;
      const Matrix& a = run.weights[index]->a;
      const std::size_t groups = ceil_div(a.columns, codec::group_size);
      kernels.matmul(
          {&a, 0, ceil_div(a.rows, lanes), in + run.first * groups, run.rows, inner, a.rows, false},
          nullptr);
      for (std::size_t r = 0; r < run.rows; ++r) {
        quantize_inner({inner + r * a.rows, a.rows}, updates->inner[index][run.first + r]);
      }
    }
  });
}

void adapted_matmul(const kernels::KernelSet& kernels, const LowRankUpdates& updates,
                    std::size_t first_row, const kernels::MatmulTask& task,
                    const kernels::MatmulTask* other) noexcept {
  if (task.rows < kernels::aside_rows || task.rows > kernels::most_aside_rows) {
    kernels.matmul(task, other);
  } else {
    matmul_and_prefetch(kernels, updates, task);
    if (other != nullptr) matmul_and_prefetch(kernels, updates, *other);
  }
  expand_low_rank(kernels, updates, first_row, task);
  if (other != nullptr) expand_low_rank(kernels, updates, first_row, *other);
}

void add_low_rank_plainly(Backend& backend, const LinearOp& op,
                          std::span<const LowRankUpdates::Run> runs, float* scratch) {
  const FloatMode mode;
  const Matrix& base = *op.weights;
  for (const LowRankUpdates::Run& run : runs) {
    const LowRank& weights = *run.weights[0];
    Matrix a = weights.a;
    a.column_factors = base.column_factors;
    unwrap(backend.linear({&a, run.rows, op.in + run.first * a.columns, scratch}));
    float* out = op.out + run.first * base.rows;
    if (weights.b_scales == nullptr) {
      const Matrix b{.rows = base.rows, .columns = a.rows, .data = weights.b};
      unwrap(backend.linear({&b, run.rows, scratch, out, true}));
      continue;
    }
    for (std::size_t r = 0; r < run.rows; ++r) {
      expand_plainly(weights, {scratch + r * a.rows, a.rows}, {out + r * base.rows, base.rows});
    }
  }
}

}  // namespace drywood
