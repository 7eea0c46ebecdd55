// The fast backend. It splits each operation into tasks for one kernel set; how an operation is
// split never changes its result.
#include <algorithm>

#include "backend/backends.hpp"
#include "backend/low_rank.hpp"
#include "backend/ranges.hpp"
#include "base/checked.hpp"
#include "base/memory.hpp"

namespace drywood {
namespace {

using codec::group_size;
using codec::lanes;
using kernels::ActivationGroup;
using kernels::MatmulTask;
using kernels::paired_rows;

/// The longest span that `ffn` quantizes in the task that computes it.
constexpr std::size_t fused_span = 128;

bool same_input(const Matrix& a, const Matrix& b) noexcept {
  return a.span == b.span && a.column_factors == b.column_factors;
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(const kernels::KernelSet& kernels, std::shared_ptr<Executor> executor)
      : kernels_(kernels), executor_(std::move(executor)) {}

  std::string_view name() const noexcept override { return kernels_.name; }
  Executor* shared_executor() const noexcept override { return executor_.get(); }

  BackendFeatures features() const noexcept override {
    BackendFeatures all = common_features;
    all.low_rank = static_cast<const Backend*>(this);
    return all;
  }

  Result<std::size_t> reserve(const BackendLimits& limits) override {
    return guard([&] {
      make_room(limits.rows, limits.columns, limits.experts);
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
      make_room(op.rows, op.weights->columns);
      quantize_input(*op.weights, op.in, op.rows, nullptr, input_);
      multiply(*op.weights, input_, op.rows, op.out, op.accumulate, op.updates);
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
    constexpr std::size_t step = 8192;
    parallel_for(*executor_, ceil_div(op.count, step), [&](std::size_t task, std::size_t) {
      const std::size_t first = task * step;
      kernels_.gate(op.gate + first, op.up != nullptr ? op.up + first : nullptr,
                    std::min(step, op.count - first), op.activation);
    });
    return {};
  }

  /// A task takes few enough outputs that their weights stay in the cache for all of its rows.
  Status dense(const DenseOp& op) override {
    constexpr std::size_t step = 16;
    const std::size_t outputs = op.weights.size() / op.inputs;
    const std::size_t bands = ceil_div(op.rows, step);
    parallel_for(*executor_, ceil_div(outputs, step) * bands, [&](std::size_t task, std::size_t) {
      const std::size_t first = task / bands * step;
      const std::size_t row = task % bands * step;
      for (std::size_t r = row; r < std::min(op.rows, row + step); ++r) {
        kernels_.dense(op, r, first, std::min(outputs, first + step));
      }
    });
    return {};
  }

  Status convolve(const ConvolutionOp& op) override {
    for_rows(op.rows, [&](std::size_t r, std::size_t /*worker*/) {
      kernels_.convolve(op, r);
      if (op.activation == Activation::identity) return;
      kernels_.gate(op.out + r * op.channels, nullptr, op.channels, op.activation);
    });
    return {};
  }

  Status recur(const RecurrenceOp& op) override {
    cpu_recurrence(op, kernels_, *executor_);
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
    return guard([&] {
      make_room(op.cache.rows.size(), op.heads * op.cache.head_size);
      cpu_attention(op, kernels_, *executor_, shared_floats_);
    });
  }

  /// Each task projects one head of Q, K or V, and then applies RoPE and writes the KV page while
  /// the result is still in the CPU's cache.
  Status qkv(const QkvOp& op) override {
    if (!same_input(*op.query, *op.key) || !same_input(*op.query, *op.value)) {
      return Backend::qkv(op);
    }
    return guard([&] {
      const KvLayer& cache = op.cache;
      const std::size_t rows = cache.rows.size();
      const std::size_t size = cache.head_size;
      const std::size_t heads = op.query->rows / size;
      float* keys = op.scratch;
      float* values = keys + rows * op.key->rows;
      const auto project = [&](std::size_t task) -> MatmulTask {
        const std::size_t kind = task < heads ? 0 : 1 + (task - heads) / cache.heads;
        const std::size_t head = task < heads ? task : (task - heads) % cache.heads;
        const Matrix* matrix = std::array{op.query, op.key, op.value}[kind];
        float* out = std::array{op.queries, keys, values}[kind] + head * size;
        return {matrix, head * size / lanes, size / lanes, input_, rows, out, matrix->rows, false};
      };
      const auto finish = [&](std::size_t task, const MatmulTask& done) {
        const std::size_t head = done.first_tile / done.tiles;
        if (task >= heads + cache.heads)
          return write_head(kernels_.write_value, cache, head, values);
        const Norm& head_norm = task < heads ? op.query_norm : op.key_norm;
        for (std::size_t r = 0; r < rows; ++r) {
          float* out = done.out + r * done.out_stride;
          if (!head_norm.gain.empty()) norm_row(head_norm, out, out);
          kernels_.rope(out, op.turns + r * 2 * op.pairs, op.pairs);
        }
        if (task >= heads) write_head(kernels_.write_key, cache, head, keys);
      };
      make_room(rows, op.query->columns);
      quantize_input(*op.query, op.in, rows, &op.norm, input_);
      shrink_low_rank(kernels_, *executor_, op.updates, {op.query, op.key, op.value}, input_);
      for_range_pairs(*executor_, heads + 2 * cache.heads, rows <= paired_rows,
                      [&](Range range, Range other, std::size_t) {
                        for (std::size_t i = 0; i < range.size(); ++i) {
                          const bool both = i < other.size();
                          const MatmulTask first = project(range.first + i);
                          const MatmulTask second = both ? project(other.first + i) : first;
                          matmul(first, both ? &second : nullptr, op.updates);
                          finish(range.first + i, first);
                          if (both) finish(other.first + i, second);
                        }
                      });
    });
  }

  /// Each task computes a span of channels of the gate and up projections, and quantizes it as
  /// input for the down projection while it is still in the CPU's cache.
  Status ffn(const FfnOp& op) override {
    if (op.gate != nullptr && !same_input(*op.gate, *op.up)) return Backend::ffn(op);
    return guard([&] {
      const Matrix& down = *op.down;
      const std::size_t channels = down.columns;
      const std::size_t groups = ceil_div(channels, group_size);
      make_room(op.rows, std::max(channels, op.up->columns));
      quantize_input(*op.up, op.state, op.rows, &op.norm, input_);
      shrink_low_rank(kernels_, *executor_, op.updates, {op.gate, op.up}, input_);
      // If there are too few spans to share evenly among threads, a second pass quantizes them.
      const std::size_t threads = executor_->concurrency();
      const bool fused =
          down.span == group_size ||
          (down.span <= fused_span && (threads == 1 || channels / down.span >= 16 * threads));
      const std::size_t step = fused ? down.span : group_size;
      for_ranges(*executor_, ceil_div(channels, step),
                 [&](std::size_t first, std::size_t end, std::size_t worker) {
                   float* gated = worker_floats(worker);
                   for (std::size_t at = first * step; at < end * step; at += step) {
                     const std::size_t width = std::min(step, channels - at);
                     gate_channels(op, input_, at, width, gated);
                     const float* factors =
                         down.column_factors != nullptr ? down.column_factors + at : nullptr;
                     for (std::size_t r = 0; r < op.rows; ++r) {
                       if (fused) {
                         kernels_.quantize(gated + r * width, width, step, factors,
                                           inner_ + r * groups + at / group_size);
                       } else {
                         std::copy_n(gated + r * width, width, &shared_floats_[r * channels + at]);
                       }
                     }
                   }
                 });
      if (!fused) quantize_input(down, shared_floats_.data(), op.rows, nullptr, inner_);
      multiply(down, inner_, op.rows, op.out != nullptr ? op.out : op.state, op.out == nullptr,
               op.updates);
    });
  }

  /// The input is quantized once. Then all experts run side by side, first their gate and up
  /// projections and then their down projections.
  Status experts(const ExpertsOp& op) override {
    const ExpertRows& first = op.experts.front();
    const auto alike = [&](const ExpertRows& expert) {
      return same_input(*expert.gate, *first.up) && same_input(*expert.up, *first.up) &&
             expert.down->span == first.down->span;
    };
    if (!std::ranges::all_of(op.experts, alike)) return Backend::experts(op);
    return guard([&] {
      const std::size_t hidden = first.up->columns;
      const std::span choices(first.rows.data(), std::to_address(op.experts.back().rows.end()));
      make_room(op.rows, std::max(hidden, first.up->rows), ceil_div(choices.size(), op.rows));
      quantize_input(*first.up, op.in, op.rows, nullptr, input_);
      gate_experts(op);
      project_experts(op);
      constexpr std::size_t step = 8;
      parallel_for(*executor_, ceil_div(op.rows, step), [&](std::size_t band, std::size_t) {
        std::fill_n(op.out + band * step * hidden, std::min(step, op.rows - band * step) * hidden,
                    0.0F);
        for (std::size_t i = 0; i < choices.size(); ++i) {
          if (choices[i].index / step != band) continue;
          add_weighted(choices[i], &shared_floats_[i * hidden], hidden, op.out);
        }
      });
    });
  }

  Status logits(const LogitsOp& op) override {
    return guard([&] {
      make_room(op.rows, op.head->columns);
      quantize_input(*op.head, op.in, op.rows, &op.norm, input_);
      multiply(*op.head, input_, op.rows, op.out, false, nullptr);
    });
  }

 private:
  /// Does nothing once `reserve` has seen the largest operation.
  void make_room(std::size_t rows, std::size_t columns, std::size_t experts = 0) {
    if (rows <= limits_.rows && columns <= limits_.columns && experts <= limits_.experts) return;
    const BackendLimits limits{std::max(rows, limits_.rows), std::max(columns, limits_.columns),
                               std::max(experts, limits_.experts)};
    const std::size_t workers = executor_->concurrency();
    const std::size_t choices = std::max<std::size_t>(limits.experts, 1);
    // A multiple of 16 groups fills whole cache lines.
    const std::size_t groups =
        round_up(checked_mul(limits.rows, ceil_div(limits.columns, group_size)), lanes);
    const std::size_t gathered = limits.experts != 0 ? groups : 0;
    const std::size_t all_groups =
        checked_add(checked_mul(groups, 1 + choices), checked_mul(gathered, workers));
    const std::size_t floats = round_up(
        std::max({limits.columns, 2 * limits.rows * fused_span, 2 * codec::max_span}), lanes);
    // Split-KV attention needs room for its partial results even when there are few rows.
    const std::size_t shared = round_up(
        checked_mul(std::max<std::size_t>(limits.rows * choices, 64), limits.columns), lanes);
    const std::size_t all_floats = checked_add(checked_mul(floats, workers), shared);
    scratch_ = Buffer(checked_add(checked_mul(all_groups, sizeof(ActivationGroup)),
                                  checked_mul(all_floats, sizeof(float))));
    input_ = scratch_.as<ActivationGroup>();
    inner_ = input_ + groups;
    gathered_ = inner_ + groups * choices;
    gathered_per_worker_ = gathered;
    shared_floats_ = {reinterpret_cast<float*>(input_ + all_groups), shared};
    floats_ = shared_floats_.data() + shared;
    floats_per_worker_ = floats;
    limits_ = limits;
  }

  float* worker_floats(std::size_t worker) const { return floats_ + worker * floats_per_worker_; }

  /// Runs light work on each row, in tasks of 8 rows: fewer are not worth waking another thread.
  template <class Body>
  void for_rows(std::size_t rows, const Body& body) {
    constexpr std::size_t step = 8;
    parallel_for(*executor_, ceil_div(rows, step), [&](std::size_t task, std::size_t worker) {
      for (std::size_t r = task * step; r < std::min(rows, (task + 1) * step); ++r) body(r, worker);
    });
  }

  void norm_row(const Norm& norm, const float* in, float* out) const {
    if (norm.bias == nullptr) {
      kernels_.norm(in, norm.gain.data(), norm.gain.size(), norm.epsilon, out);
    } else {
      kernels_.layer_norm(in, norm.gain.data(), norm.bias, norm.gain.size(), norm.epsilon, out);
    }
  }

  /// Normalizes (if `norm` is set) and quantizes `in`, [rows][columns], into `out`, [rows][groups].
  /// The result serves every matrix that has the same span and column factors as `matrix`.
  void quantize_input(const Matrix& matrix, const float* in, std::size_t rows, const Norm* norm,
                      ActivationGroup* out) {
    const std::size_t columns = matrix.columns;
    for_rows(rows, [&](std::size_t r, std::size_t worker) {
      const float* row = in + r * columns;
      if (norm != nullptr && !norm->gain.empty()) {
        norm_row(*norm, row, worker_floats(worker));
        row = worker_floats(worker);
      }
      kernels_.quantize(row, columns, matrix.span, matrix.column_factors,
                        out + r * ceil_div(columns, group_size));
    });
  }

  /// One or two tasks, and what adapters add to them.
  void matmul(const MatmulTask& task, const MatmulTask* other,
              const LowRankUpdates* updates) const {
    updates == nullptr ? kernels_.matmul(task, other)
                       : adapted_matmul(kernels_, *updates, task, other);
  }

  void multiply(const Matrix& matrix, const ActivationGroup* in, std::size_t rows, float* out,
                bool accumulate, const LowRankUpdates* updates) {
    shrink_low_rank(kernels_, *executor_, updates, {&matrix}, in);
    const bool paired = rows <= paired_rows;
    const std::size_t unit = paired ? 1 : 2;  // Some kernels' panels hold two tiles.
    const std::size_t tiles = ceil_div(matrix.rows, lanes);
    const auto task = [&](Range range) -> MatmulTask {
      const std::size_t first = range.first * unit;
      return {&matrix,     first,     std::min(tiles, range.end * unit) - first,
              in,          rows,      out + first * lanes,
              matrix.rows, accumulate};
    };
    for_range_pairs(*executor_, ceil_div(tiles, unit), paired,
                    [&](Range range, Range other, std::size_t) {
                      if (other.size() == 0) return matmul(task(range), nullptr, updates);
                      const MatmulTask second = task(other);
                      matmul(task(range), &second, updates);
                    });
  }

  /// Computes the gated channels [first, first + width) into `out`, [rows][width]. `out` must have
  /// room for twice that, since the up projection goes into its second half.
  void gate_channels(const FfnOp& op, const ActivationGroup* in, std::size_t first,
                     std::size_t width, float* out) const {
    const auto project = [&](const Matrix* matrix, float* to) -> MatmulTask {
      return {matrix, first / lanes, ceil_div(width, lanes), in, op.rows, to, width, false};
    };
    float* up = op.gate != nullptr ? out + op.rows * width : nullptr;
    const MatmulTask gate = project(op.gate, out);
    matmul(project(op.up, up != nullptr ? up : out), up != nullptr ? &gate : nullptr, op.updates);
    kernels_.gate(out, up, op.rows * width, op.activation);
  }

  /// Where an expert's rows start among those of all the experts.
  static std::size_t first_choice(const ExpertsOp& op, const ExpertRows& expert) {
    return static_cast<std::size_t>(expert.rows.data() - op.experts.front().rows.data());
  }

  /// Each task is one span of one expert's channels, which goes into `inner_`. A worker gathers an
  /// expert's rows into its own memory, where they stay in the cache for all its spans.
  void gate_experts(const ExpertsOp& op) {
    const Matrix& shape = *op.experts.front().down;
    const std::size_t step = shape.span;
    const std::size_t spans = ceil_div(shape.columns, step);
    const std::size_t in_groups = ceil_div(shape.rows, group_size);
    const std::size_t groups = ceil_div(shape.columns, group_size);
    const std::size_t band = floats_per_worker_ / (2 * step);
    const auto run = [&](std::size_t first, std::size_t end, std::size_t worker) {
      ActivationGroup* in = gathered_ + worker * gathered_per_worker_;
      float* gated = worker_floats(worker);
      for (std::size_t task = first; task < end; ++task) {
        const ExpertRows& expert = op.experts[task / spans];
        const std::size_t at = task % spans * step;
        for (std::size_t r = 0; r < expert.rows.size() && (task == first || at == 0); ++r) {
          std::copy_n(input_ + expert.rows[r].index * in_groups, in_groups, in + r * in_groups);
        }
        const std::size_t width = std::min(step, shape.columns - at);
        const float* factors = expert.down->column_factors;
        ActivationGroup* out = inner_ + first_choice(op, expert) * groups + at / group_size;
        for (std::size_t row = 0; row < expert.rows.size(); row += band) {
          const FfnOp part{.gate = expert.gate,
                           .up = expert.up,
                           .rows = std::min(band, expert.rows.size() - row),
                           .activation = op.activation};
          gate_channels(part, in + row * in_groups, at, width, gated);
          for (std::size_t r = 0; r < part.rows; ++r) {
            kernels_.quantize(gated + r * width, width, step,
                              factors != nullptr ? factors + at : nullptr,
                              out + (row + r) * groups);
          }
        }
      }
    };
    for_ranges(*executor_, op.experts.size() * spans, run);
  }

  /// Writes each expert's output for each of its rows to `shared_floats_`.
  void project_experts(const ExpertsOp& op) {
    constexpr std::size_t unit = 4;  // Tiles, so that each half of a range fills whole panels.
    const Matrix& shape = *op.experts.front().down;
    const std::size_t tiles = ceil_div(shape.rows, lanes);
    const std::size_t units = ceil_div(tiles, unit);
    const auto run = [&](std::size_t first, std::size_t end, std::size_t /*worker*/) {
      for (std::size_t count = 0; first < end; first += count) {
        count = std::min(end - first, units - first % units);
        const ExpertRows& expert = op.experts[first / units];
        const std::size_t choice = first_choice(op, expert);
        const auto task = [&](std::size_t from, std::size_t to) -> MatmulTask {
          return {expert.down,        from,
                  to - from,          inner_ + choice * ceil_div(shape.columns, group_size),
                  expert.rows.size(), &shared_floats_[choice * shape.rows + from * lanes],
                  shape.rows,         false};
        };
        const std::size_t tile = first % units * unit;
        const std::size_t stop = std::min(tiles, tile + count * unit);
        const bool paired = expert.rows.size() <= paired_rows && stop - tile > 1;
        const std::size_t middle = paired ? (tile + stop) / 2 : stop;
        const MatmulTask second = task(paired ? middle : tile, stop);
        kernels_.matmul(task(tile, middle), paired ? &second : nullptr);
      }
    };
    for_ranges(*executor_, op.experts.size() * units, run);
  }

  template <class Write>
  static void write_head(Write write, const KvLayer& cache, std::size_t head, const float* in) {
    for (std::size_t r = 0; r < cache.rows.size(); ++r) {
      const KvRow& row = cache.rows[r];
      write({cache.type, cache.head_size}, kv_block_at(cache, row, head, row.position),
            row.position % codec::block_size, in + (r * cache.heads + head) * cache.head_size);
    }
  }

  const kernels::KernelSet& kernels_;
  std::shared_ptr<Executor> executor_;
  BackendLimits limits_;
  Buffer scratch_;
  ActivationGroup* input_ = nullptr;
  ActivationGroup* inner_ = nullptr;     ///< The quantized input of the down projection.
  ActivationGroup* gathered_ = nullptr;  ///< For each worker, the input rows of one expert.
  std::size_t gathered_per_worker_ = 0;
  std::span<float> shared_floats_;
  float* floats_ = nullptr;
  std::size_t floats_per_worker_ = 0;
};

}  // namespace

std::shared_ptr<Backend> make_cpu_backend(const kernels::KernelSet& kernels,
                                          std::shared_ptr<Executor> executor) {
  return std::make_shared<CpuBackend>(kernels, std::move(executor));
}

}  // namespace drywood
