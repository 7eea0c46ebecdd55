// The fast backend. It splits each operation into tasks for one kernel set; how an operation is
// split never changes its result.
#include <algorithm>

#include "backend/backends.hpp"
#include "backend/cpu_products.hpp"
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
      : kernels_(kernels), executor_(std::move(executor)), products_(kernels, *executor_) {}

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
      products_.multiply(*op.weights, input_, op.rows, op.out, op.accumulate, op.updates);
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
      const Range rows{0, op.cache.rows.size()};
      write_head(kernels_.write_key, op.cache, rows, head, op.keys);
      write_head(kernels_.write_value, op.cache, rows, head, op.values);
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
      const auto project = [&](Range band, std::size_t task) {
        const std::size_t kind = task < heads ? 0 : 1 + (task - heads) / cache.heads;
        const std::size_t head = task < heads ? task : (task - heads) % cache.heads;
        return CpuProducts::task_for(*std::array{op.query, op.key, op.value}[kind], input_, band,
                                     {head * size / lanes, (head + 1) * size / lanes},
                                     std::array{op.queries, keys, values}[kind]);
      };
      const auto finish = [&](Range band, std::size_t task, const MatmulTask& done) {
        const std::size_t head = done.first_tile / done.tiles;
        if (task >= heads + cache.heads)
          return write_head(kernels_.write_value, cache, band, head, values);
        const Norm& head_norm = task < heads ? op.query_norm : op.key_norm;
        for (std::size_t r = band.first; r < band.end; ++r) {
          float* out = done.out + (r - band.first) * done.out_stride;
          if (!head_norm.gain.empty()) norm_row(head_norm, out, out);
          kernels_.rope(out, op.turns + r * 2 * op.pairs, op.pairs);
        }
        if (task >= heads) write_head(kernels_.write_key, cache, band, head, keys);
      };
      const auto run = [&](Range band, Range range, Range other, std::size_t /*worker*/) {
        for (std::size_t i = 0; i < range.size(); ++i) {
          const bool both = i < other.size();
          const MatmulTask first = project(band, range.first + i);
          const MatmulTask second = both ? project(band, other.first + i) : first;
          products_.matmul(band, first, both ? &second : nullptr, op.updates);
          finish(band, range.first + i, first);
          if (both) finish(band, other.first + i, second);
        }
      };
      make_room(rows, op.query->columns);
      quantize_input(*op.query, op.in, rows, &op.norm, input_);
      shrink_low_rank(kernels_, *executor_, op.updates, {op.query, op.key, op.value}, input_);
      for_blocks(*executor_, products_.bands_for(*op.query, rows), heads + 2 * cache.heads,
                 rows <= paired_rows, run);
    });
  }

  Status ffn(const FfnOp& op) override {
    if (op.gate != nullptr && !same_input(*op.gate, *op.up)) return Backend::ffn(op);
    return guard([&] {
      const Matrix& down = *op.down;
      make_room(op.rows, std::max(down.columns, op.up->columns));
      quantize_input(*op.up, op.state, op.rows, &op.norm, input_);
      shrink_low_rank(kernels_, *executor_, op.updates, {op.gate, op.up}, input_);
      const Bands bands = products_.bands_for(*op.up, op.rows);
      const std::size_t spans = bands.count() * ceil_div(down.columns, down.span);
      // Whole spans must be many, or else they cannot be shared evenly among the threads.
      const std::size_t threads = executor_->concurrency();
      const bool fused = op.rows > paired_rows && down.span <= fused_span &&
                         (threads == 1 || spans >= 8 * threads);
      fused ? gate_by_spans(op, bands) : gate_by_tiles(op, bands);
      products_.multiply(down, inner_, op.rows, op.out != nullptr ? op.out : op.state,
                         op.out == nullptr, op.updates);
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
      products_.multiply(*op.head, input_, op.rows, op.out, false, nullptr);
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

  /// Runs light work on each row. A thread takes neighbouring rows, as it does in `for_blocks`, and
  /// fewer than two are not worth its while.
  template <class Body>
  void for_rows(std::size_t rows, const Body& body) {
    const Bands pairs{rows, 2};
    for_ranges(*executor_, pairs.count(),
               [&](std::size_t first, std::size_t end, std::size_t worker) {
                 for (std::size_t r = pairs[first].first; r < pairs[end - 1].end; ++r)
                   body(r, worker);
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

  /// Fills `inner_`. Each task computes a span of the gated channels, and quantizes it while it is
  /// still in the CPU's cache.
  void gate_by_spans(const FfnOp& op, Bands bands) {
    const Matrix& down = *op.down;
    const std::size_t groups = ceil_div(down.columns, group_size);
    const std::size_t in_groups = ceil_div(op.up->columns, group_size);
    const auto run = [&](Range rows, Range spans, Range /*other*/, std::size_t worker) {
      for (std::size_t span = spans.first; span < spans.end; ++span) {
        gate_span(op, input_ + rows.first * in_groups, rows, span, worker,
                  inner_ + rows.first * groups);
      }
    };
    for_blocks(*executor_, bands, ceil_div(down.columns, down.span), false, run);
  }

  /// The same in two passes, of which the first can be cut at any tile.
  void gate_by_tiles(const FfnOp& op, Bands bands) {
    const std::size_t channels = op.up->rows;
    float* gated = op.scratch;
    float* up = op.gate != nullptr ? gated + op.rows * channels : nullptr;
    products_.for_tiles(*op.up, bands, [&](Range rows, Range tiles, Range other) {
      if (up != nullptr)
        products_.multiply_tiles(*op.gate, input_, rows, tiles, other, gated, false, op.updates);
      products_.multiply_tiles(*op.up, input_, rows, tiles, other, up != nullptr ? up : gated,
                               false, op.updates);
      for (const Range done : {tiles, other}) {
        const std::size_t first = std::min(done.first * lanes, channels);
        const std::size_t width = std::min(done.end * lanes, channels) - first;
        for (std::size_t r = rows.first; r < rows.end; ++r) {
          const std::size_t at = r * channels + first;
          kernels_.gate(gated + at, up != nullptr ? up + at : nullptr, width, op.activation);
        }
      }
    });
    quantize_input(*op.down, gated, op.rows, nullptr, inner_);
  }

  /// Computes one span of the gated channels, and quantizes it into its place in `out`. Both `in`
  /// and `out` start at the first of `rows`.
  void gate_span(const FfnOp& op, const ActivationGroup* in, Range rows, std::size_t span,
                 std::size_t worker, ActivationGroup* out) const {
    const Matrix& down = *op.down;
    const std::size_t first = span * down.span;
    const std::size_t width = std::min(down.span, down.columns - first);
    const auto project = [&](const Matrix* matrix, float* to) -> MatmulTask {
      return {matrix, first / lanes, ceil_div(width, lanes), in, rows.size(), to, width, false};
    };
    float* gated = worker_floats(worker);
    float* up = op.gate != nullptr ? gated + rows.size() * width : nullptr;
    const MatmulTask gate = project(op.gate, gated);
    products_.matmul(rows, project(op.up, up != nullptr ? up : gated),
                     up != nullptr ? &gate : nullptr, op.updates);
    kernels_.gate(gated, up, rows.size() * width, op.activation);
    const float* factors = down.column_factors != nullptr ? down.column_factors + first : nullptr;
    for (std::size_t r = 0; r < rows.size(); ++r) {
      kernels_.quantize(gated + r * width, width, down.span, factors,
                        out + r * ceil_div(down.columns, group_size) + first / group_size);
    }
  }

  /// Where an expert's rows start among those of all the experts.
  static std::size_t first_choice(const ExpertsOp& op, const ExpertRows& expert) {
    return static_cast<std::size_t>(expert.rows.data() - op.experts.front().rows.data());
  }

  /// Each task is one span of one expert's channels, which goes into `inner_`. A worker gathers an
  /// expert's rows into its own memory, where they stay in the cache for all its spans.
  void gate_experts(const ExpertsOp& op) {
    const Matrix& shape = *op.experts.front().down;
    const std::size_t spans = ceil_div(shape.columns, shape.span);
    const std::size_t in_groups = ceil_div(shape.rows, group_size);
    const std::size_t groups = ceil_div(shape.columns, group_size);
    const auto run = [&](std::size_t first, std::size_t end, std::size_t worker) {
      ActivationGroup* in = gathered_ + worker * gathered_per_worker_;
      for (std::size_t task = first; task < end; ++task) {
        const ExpertRows& expert = op.experts[task / spans];
        const std::size_t span = task % spans;
        for (std::size_t r = 0; r < expert.rows.size() && (task == first || span == 0); ++r) {
          std::copy_n(input_ + expert.rows[r].index * in_groups, in_groups, in + r * in_groups);
        }
        const FfnOp ffn{
            .gate = expert.gate, .up = expert.up, .down = expert.down, .activation = op.activation};
        const Bands bands{expert.rows.size(), floats_per_worker_ / (2 * shape.span)};
        for (std::size_t band = 0; band < bands.count(); ++band) {
          const Range rows = bands[band];
          gate_span(ffn, in + rows.first * in_groups, rows, span, worker,
                    inner_ + (first_choice(op, expert) + rows.first) * groups);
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
  static void write_head(Write write, const KvLayer& cache, Range rows, std::size_t head,
                         const float* in) {
    for (std::size_t r = rows.first; r < rows.end; ++r) {
      const KvRow& row = cache.rows[r];
      write({cache.type, cache.head_size}, kv_block_at(cache, row, head, row.position),
            row.position % codec::block_size, in + (r * cache.heads + head) * cache.head_size);
    }
  }

  const kernels::KernelSet& kernels_;
  std::shared_ptr<Executor> executor_;
  CpuProducts products_;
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
