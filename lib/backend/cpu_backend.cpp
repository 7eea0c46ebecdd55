// Cuts each operation into tasks for one kernel set. The cut never changes a result.
#include <algorithm>

#include "backend/backends.hpp"
#include "base/checked.hpp"
#include "base/memory.hpp"
#include "base/thread_pool.hpp"

namespace drywood {
namespace {

using codec::group_size;
using codec::lanes;
using kernels::ActivationGroup;

class CpuBackend final : public Backend {
 public:
  CpuBackend(const kernels::KernelSet& kernels, std::shared_ptr<Executor> executor)
      : kernels_(kernels), executor_(std::move(executor)) {}

  std::string_view name() const noexcept override { return kernels_.name; }

  BackendFeatures features() const noexcept override {
    return {.exact = true,
            .quantized_weights = true,
            .int8_kv = true,
            .f16_kv = true,
            .windows = true,
            .layer_norm = true,
            .head_norms = true,
            .gelu = true,
            .ungated_ffn = true,
            .ffn_out = true};
  }

  Result<std::size_t> reserve(const BackendLimits& limits) override {
    return guard([&] {
      make_room(limits.rows, limits.columns);
      return scratch_.size();
    });
  }

  Status embed(const EmbedOp& op) override {
    embed_rows(op);
    return {};
  }

  Status norm(const NormOp& op) override {
    const std::size_t size = op.norm.gain.size();
    for_rows(op.rows, [&](std::size_t r, std::size_t /*worker*/) {
      norm_row(op.norm, op.in + r * size, op.out + r * size);
    });
    return {};
  }

  Status linear(const LinearOp& op) override {
    return guard([&] {
      quantize_input(op.in, op.rows, op.weights->columns, nullptr);
      multiply(*op.weights, input_, op.rows, op.out, op.accumulate);
    });
  }

  Status rope(const RopeOp& op) override {
    for_rows(op.rows, [&](std::size_t r, std::size_t /*worker*/) {
      for (std::size_t h = 0; h < op.heads; ++h) {
        kernels_.rope(op.data + (r * op.heads + h) * op.head_size, op.turns + r * 2 * op.pairs,
                      op.pairs);
      }
    });
    return {};
  }

  Status gate(const GateOp& op) override {
    const FloatMode mode;
    kernels_.gate(op.gate, op.up, op.count, op.activation);
    return {};
  }

  Status kv_write(const KvWriteOp& op) override {
    parallel_for(*executor_, op.cache.heads, [&](std::size_t head, std::size_t /*worker*/) {
      write_head(kernels_.write_key, op.cache, head, op.keys);
      write_head(kernels_.write_value, op.cache, head, op.values);
    });
    return {};
  }

  Status attention(const AttentionOp& op) override {
    // A task is a KV head and enough rows to fill the kernel. The last rows see most, so go first.
    const std::size_t rows = op.cache.rows.size();
    const std::size_t step =
        std::max<std::size_t>(1, kernels::max_queries * op.cache.heads / op.heads);
    const std::size_t bands = ceil_div(rows, step);
    parallel_for(*executor_, op.cache.heads * bands, [&](std::size_t task, std::size_t /*worker*/) {
      const std::size_t first = (bands - 1 - task % bands) * step;
      attend_rows(op, task / bands, first, std::min(rows, first + step));
    });
    return {};
  }

  /// A task is one head of one projection, which is turned and stored while it is in cache.
  Status qkv(const QkvOp& op) override {
    return guard([&] {
      const KvLayer& cache = op.cache;
      const std::size_t rows = cache.rows.size();
      const std::size_t size = cache.head_size;
      const std::size_t heads = op.query->rows / size;
      float* keys = op.scratch;
      float* values = keys + rows * op.key->rows;
      const auto project = [&](const Matrix& matrix, std::size_t head, float* out,
                               const Norm* head_norm) {
        out += head * size;
        kernels_.matmul(
            {&matrix, head * size / lanes, size / lanes, input_, rows, out, matrix.rows, false});
        if (head_norm == nullptr) return;  // Values are neither normed nor turned.
        for (std::size_t r = 0; r < rows; ++r, out += matrix.rows) {
          if (!head_norm->gain.empty()) norm_row(*head_norm, out, out);
          kernels_.rope(out, op.turns + r * 2 * op.pairs, op.pairs);
        }
      };
      quantize_input(op.in, rows, op.query->columns, &op.norm);
      for_ranges(heads + 2 * cache.heads, [&](std::size_t first, std::size_t end, std::size_t) {
        for (std::size_t task = first; task < end; ++task) {
          if (task < heads) {
            project(*op.query, task, op.queries, &op.query_norm);
          } else if (const std::size_t head = task - heads; head < cache.heads) {
            project(*op.key, head, keys, &op.key_norm);
            write_head(kernels_.write_key, cache, head, keys);
          } else {
            project(*op.value, head - cache.heads, values, nullptr);
            write_head(kernels_.write_value, cache, head - cache.heads, values);
          }
        }
      });
    });
  }

  /// Each 32 channels of gate and up become one quantized input group of down, without ever being
  /// written out as floats.
  Status ffn(const FfnOp& op) override {
    return guard([&] {
      const std::size_t channels = op.up->rows;
      const std::size_t groups = ceil_div(channels, group_size);
      make_room(op.rows, channels);
      quantize_input(op.state, op.rows, op.up->columns, &op.norm);
      for_ranges(groups, [&](std::size_t first, std::size_t end, std::size_t worker) {
        float* gated = worker_floats(worker);
        float* up = op.gate != nullptr ? gated + op.rows * group_size : nullptr;
        for (std::size_t g = first; g < end; ++g) {
          const std::size_t width = std::min(group_size, channels - g * group_size);
          const std::size_t tile = g * group_size / lanes;
          const std::size_t tiles = ceil_div(width, lanes);
          const auto project = [&](const Matrix* matrix, float* out) {
            kernels_.matmul({matrix, tile, tiles, input_, op.rows, out, width, false});
          };
          if (op.gate != nullptr) project(op.gate, gated);
          project(op.up, up != nullptr ? up : gated);
          kernels_.gate(gated, up, op.rows * width, op.activation);
          for (std::size_t r = 0; r < op.rows; ++r) {
            kernels_.quantize(gated + r * width, width, inner_ + r * groups + g);
          }
        }
      });
      multiply(*op.down, inner_, op.rows, op.out != nullptr ? op.out : op.state, op.out == nullptr);
    });
  }

  Status logits(const LogitsOp& op) override {
    return guard([&] {
      quantize_input(op.in, op.rows, op.head->columns, &op.norm);
      multiply(*op.head, input_, op.rows, op.out, false);
    });
  }

 private:
  /// Does nothing once `reserve` has seen the largest operation.
  void make_room(std::size_t rows, std::size_t columns) {
    if (rows <= limits_.rows && columns <= limits_.columns) return;
    const BackendLimits limits{std::max(rows, limits_.rows), std::max(columns, limits_.columns)};
    const std::size_t groups = checked_mul(limits.rows, ceil_div(limits.columns, group_size));
    const std::size_t activations =
        round_up(checked_mul(groups, sizeof(ActivationGroup)), cache_line);
    const std::size_t floats =
        round_up(std::max(limits.columns, 2 * limits.rows * group_size), lanes);
    scratch_ = Buffer(checked_add(checked_mul(activations, 2),
                                  checked_mul(floats * sizeof(float), executor_->concurrency())));
    input_ = scratch_.as<ActivationGroup>();
    inner_ = reinterpret_cast<ActivationGroup*>(scratch_.data() + activations);
    floats_ = reinterpret_cast<float*>(scratch_.data() + 2 * activations);
    floats_per_worker_ = floats;
    limits_ = limits;
  }

  float* worker_floats(std::size_t worker) const { return floats_ + worker * floats_per_worker_; }

  /// For light work on each row: a few rows are not worth waking another thread.
  template <class Body>
  void for_rows(std::size_t rows, const Body& body) {
    constexpr std::size_t step = 8;
    parallel_for(*executor_, ceil_div(rows, step), [&](std::size_t task, std::size_t worker) {
      for (std::size_t r = task * step; r < std::min(rows, (task + 1) * step); ++r) body(r, worker);
    });
  }

  /// Calls `body(first, end, worker)` over `count` units of weights. Ranges start long, to keep
  /// each thread on one stream of memory, and get shorter, so that the threads end together.
  template <class Body>
  void for_ranges(std::size_t count, const Body& body) {
    const std::size_t threads = executor_->concurrency();
    std::atomic<std::size_t> next{0};
    parallel_for(*executor_, std::min(count, threads), [&](std::size_t, std::size_t worker) {
      std::size_t first = next.load(std::memory_order_relaxed);
      while (first < count) {
        const std::size_t end = first + ceil_div(count - first, 2 * threads - 1);
        if (!next.compare_exchange_weak(first, end, std::memory_order_relaxed)) continue;
        body(first, end, worker);
        first = next.load(std::memory_order_relaxed);
      }
    });
  }

  void norm_row(const Norm& norm, const float* in, float* out) const {
    if (norm.bias == nullptr) {
      kernels_.norm(in, norm.gain.data(), norm.gain.size(), norm.epsilon, out);
    } else {
      kernels_.layer_norm(in, norm.gain.data(), norm.bias, norm.gain.size(), norm.epsilon, out);
    }
  }

  /// Fills `input_`, once for all the matrices that read it.
  void quantize_input(const float* in, std::size_t rows, std::size_t columns, const Norm* norm) {
    make_room(rows, columns);
    for_rows(rows, [&](std::size_t r, std::size_t worker) {
      const float* row = in + r * columns;
      if (norm != nullptr) {
        norm_row(*norm, row, worker_floats(worker));
        row = worker_floats(worker);
      }
      kernels_.quantize(row, columns, input_ + r * ceil_div(columns, group_size));
    });
  }

  void multiply(const Matrix& matrix, const ActivationGroup* in, std::size_t rows, float* out,
                bool accumulate) {
    for_ranges(ceil_div(matrix.rows, lanes), [&](std::size_t first, std::size_t end, std::size_t) {
      kernels_.matmul(
          {&matrix, first, end - first, in, rows, out + first * lanes, matrix.rows, accumulate});
    });
  }

  template <class Write>
  static void write_head(Write write, const KvLayer& cache, std::size_t head, const float* in) {
    for (std::size_t r = 0; r < cache.rows.size(); ++r) {
      const KvRow& row = cache.rows[r];
      write({cache.type, cache.head_size}, kv_block_at(cache, row, head, row.position),
            row.position % codec::block_size, in + (r * cache.heads + head) * cache.head_size);
    }
  }

  /// Gathers the queries that read `kv_head` into kernel calls, each over one run of pages.
  void attend_rows(const AttentionOp& op, std::size_t kv_head, std::size_t first,
                   std::size_t end) const {
    const KvLayer& cache = op.cache;
    const std::size_t shared = op.heads / cache.heads;
    kernels::AttentionTask task{};
    task.block = {cache.type, cache.head_size};
    task.offset = cache.offset + kv_head * cache.head_bytes;
    task.scale = op.scale;
    for (std::size_t r = first; r < end; ++r) {
      const std::size_t hidden = window_start(cache, cache.rows[r]);
      for (std::size_t h = kv_head * shared; h < (kv_head + 1) * shared; ++h) {
        if (task.count == kernels::max_queries ||
            (task.count > 0 &&
             (task.pages != cache.rows[r].pages || hidden > task.visible[task.count - 1]))) {
          kernels_.attend(task);
          task.count = 0;
        }
        const std::size_t at = (r * op.heads + h) * cache.head_size;
        task.pages = cache.rows[r].pages;
        task.hidden[task.count] = hidden;
        task.visible[task.count] = cache.rows[r].position + 1;
        task.queries[task.count] = op.queries + at;
        task.out[task.count++] = op.out + at;
      }
    }
    kernels_.attend(task);
  }

  const kernels::KernelSet& kernels_;
  std::shared_ptr<Executor> executor_;
  BackendLimits limits_;
  Buffer scratch_;
  ActivationGroup* input_ = nullptr;
  ActivationGroup* inner_ = nullptr;  ///< Between the two halves of `ffn`.
  float* floats_ = nullptr;
  std::size_t floats_per_worker_ = 0;
};

}  // namespace

std::shared_ptr<Backend> make_cpu_backend(const kernels::KernelSet& kernels,
                                          std::shared_ptr<Executor> executor) {
  return std::make_shared<CpuBackend>(kernels, std::move(executor));
}

}  // namespace drywood
