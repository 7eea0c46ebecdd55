// Splits attention into tasks for one kernel set. How it is split never changes a result.
#include <algorithm>
#include <numeric>

#include "backend/backends.hpp"
#include "backend/ranges.hpp"
#include "base/checked.hpp"

namespace drywood {
namespace {

using codec::block_size;
using codec::segment_size;

std::size_t head_offset(const KvLayer& cache, std::size_t kv_head) {
  return cache.offset + kv_head * cache.head_bytes;
}

std::size_t first_segment(const KvLayer& cache, std::size_t r) {
  return window_start(cache, cache.rows[r]) / segment_size;
}

/// The blocks that a row reads in one of its segments.
kernels::BlockRun blocks_of(const KvLayer& cache, std::size_t r, std::size_t kv_head,
                            std::size_t segment) {
  const KvRow& row = cache.rows[r];
  const std::size_t first = std::max(window_start(cache, row), segment * segment_size) / block_size;
  const std::size_t end = std::min(window_end(row), (segment + 1) * segment_size);
  return {row.pages + first, head_offset(cache, kv_head), ceil_div(end, block_size) - first};
}

/// Collects the queries of one KV head into kernel calls.
class QueryBatch {
 public:
  QueryBatch(const AttentionOp& op, const kernels::KernelSet& kernels, std::size_t kv_head,
             bool cold, const kernels::BlockRun& next = {})
      : op_(op), kernels_(kernels), kv_head_(kv_head) {
    task_.block = {op.cache.type, op.cache.head_size};
    task_.offset = head_offset(op.cache, kv_head);
    task_.scale = op.scale;
    task_.count = 0;
    task_.cold = cold;
    task_.next = next;
    task_.partial = false;
  }

  void limit_to_segment(std::size_t segment) {
    task_.partial = true;
    task_.segment_start = segment * segment_size;
  }

  /// Adds the queries of row `r`. The output of query head `h` goes to `out + h * stride`.
  void add(std::size_t r, float* out, std::size_t stride) {
    const KvRow& row = op_.cache.rows[r];
    const std::size_t shared = op_.heads / op_.cache.heads;
    for (std::size_t h = kv_head_ * shared; h < (kv_head_ + 1) * shared; ++h) {
      if (task_.count == kernels_.queries) {
        flush();
        task_.cold = false;
      }
      if (task_.count == 0) task_.pages = row.pages;
      task_.masked[task_.count] = window_start(op_.cache, row);
      task_.visible[task_.count] = window_end(row);
      task_.sinks[task_.count] = op_.sinks != nullptr ? op_.sinks + h : nullptr;
      task_.queries[task_.count] = op_.queries + (r * op_.heads + h) * op_.cache.head_size;
      task_.out[task_.count++] = out + h * stride;
    }
  }

  void flush() {
    if (task_.count > 0) kernels_.attend(task_);
    task_.count = 0;
  }

 private:
  const AttentionOp& op_;
  const kernels::KernelSet& kernels_;
  std::size_t kv_head_;
  kernels::AttentionTask task_;
};

/// Whether a row is the next token of the sequence of the row before it.
bool continues(const KvLayer& cache, std::size_t r) {
  return r > 0 && cache.rows[r].pages == cache.rows[r - 1].pages &&
         cache.rows[r].position == cache.rows[r - 1].position + 1;
}

/// Each task is one KV head of one row, over its whole context. Consecutive tasks take consecutive
/// heads, which are adjacent in the pages.
void attend_by_heads(const AttentionOp& op, const kernels::KernelSet& kernels, Executor& executor) {
  const KvLayer& cache = op.cache;
  const std::size_t tasks = cache.rows.size() * cache.heads;
  for_ranges(executor, tasks, [&](std::size_t first, std::size_t end, std::size_t) {
    for (std::size_t task = first; task < end; ++task) {
      const std::size_t r = task / cache.heads;
      const std::size_t next = (task + 1) % tasks / cache.heads;
      QueryBatch batch(
          op, kernels, task % cache.heads, true,
          blocks_of(cache, next, (task + 1) % cache.heads, first_segment(cache, next)));
      batch.add(r, op.out + r * op.heads * cache.head_size, cache.head_size);
      batch.flush();
    }
  });
}

/// Each task is one KV head for a band of consecutive rows, over their whole contexts.
void attend_by_bands(const AttentionOp& op, const kernels::KernelSet& kernels, Executor& executor) {
  const KvLayer& cache = op.cache;
  const std::size_t rows = cache.rows.size();
  const std::size_t width = op.heads * cache.head_size;
  // A band has the fewest rows whose queries fill a whole number of kernel calls.
  const std::size_t step = kernels.queries / std::gcd(kernels.queries, op.heads / cache.heads);
  const std::size_t bands = ceil_div(rows, step);
  // Contiguous ranges of tasks keep a KV head in one core's cache. The last rows have the longest
  // contexts, so they are scheduled first.
  for_ranges(executor, cache.heads * bands, [&](std::size_t first, std::size_t end, std::size_t) {
    for (std::size_t task = first; task < end; ++task) {
      const std::size_t start = (bands - 1 - task % bands) * step;
      const std::size_t stop = std::min(rows, start + step);
      QueryBatch batch(op, kernels, task / bands, stop == rows || !continues(cache, stop));
      for (std::size_t r = start; r < stop; ++r) {
        if (!continues(cache, r)) batch.flush();
        batch.add(r, op.out + r * width, cache.head_size);
      }
      batch.flush();
    }
  });
}

/// Split-KV attention, as in Flash-Decoding. Each task is one segment of one KV head, for all the
/// rows that share its pages. A second pass merges the partial results of each query.
class SegmentAttention {
 public:
  SegmentAttention(const AttentionOp& op, const kernels::KernelSet& kernels, float* partials)
      : op_(op), cache_(op.cache), kernels_(kernels), partials_(partials) {
    for (std::size_t r = 0; r < cache_.rows.size(); ++r) {
      first_ = std::min(first_, first_segment(cache_, r));
      end_ = std::max(end_, end_segment(r));
    }
  }

  std::size_t segments() const { return end_ - first_; }
  std::size_t floats() const { return cache_.rows.size() * op_.heads * head_floats(); }

  void run(Executor& executor) const {
    const std::size_t rows = cache_.rows.size();
    for_ranges(executor, segments() * rows * cache_.heads,
               [&](std::size_t first, std::size_t end, std::size_t) {
                 // Consecutive tasks take consecutive heads, which are adjacent in the pages.
                 for (Task task = find_task(first, end); task.index < end;) {
                   const Task next = find_task(task.index + 1, end + 1);
                   attend(task, next.index <= end
                                    ? blocks_of(cache_, next.row, next.kv_head, next.segment)
                                    : kernels::BlockRun{});
                   task = next;
                 }
               });
    for_ranges(executor, rows * op_.heads, [&](std::size_t first, std::size_t end, std::size_t) {
      for (std::size_t query = first; query < end; ++query) {
        const std::size_t r = query / op_.heads;
        kernels_.merge_segments(partial(query, first_segment(cache_, r)),
                                end_segment(r) - first_segment(cache_, r), cache_.head_size,
                                op_.sinks != nullptr ? op_.sinks + query % op_.heads : nullptr,
                                op_.out + query * cache_.head_size);
      }
    });
  }

 private:
  struct Task {
    std::size_t index;
    std::size_t segment;
    std::size_t row;
    std::size_t kv_head;
  };

  std::size_t end_segment(std::size_t r) const {
    return ceil_div(window_end(cache_.rows[r]), segment_size);
  }
  bool reads(std::size_t r, std::size_t segment) const {
    return first_segment(cache_, r) <= segment && segment < end_segment(r);
  }
  std::size_t head_floats() const {
    return segments() * (kernels::partial_header + cache_.head_size);
  }
  float* partial(std::size_t query, std::size_t segment) const {
    return partials_ + query * head_floats() +
           (segment - first_) * (kernels::partial_header + cache_.head_size);
  }

  /// Whether both rows see the whole of `segment`, in the same pages.
  bool share(std::size_t a, std::size_t b, std::size_t segment) const {
    const auto sees_all = [&](const KvRow& row) {
      return window_start(cache_, row) <= segment * segment_size &&
             window_end(row) >= (segment + 1) * segment_size;
    };
    const std::size_t first = segment * segment_size / block_size;
    const std::size_t end = first + segment_size / block_size;
    const KvRow& one = cache_.rows[a];
    const KvRow& other = cache_.rows[b];
    return sees_all(one) && sees_all(other) &&
           std::equal(one.pages + first, one.pages + end, other.pages + first);
  }

  /// Rows that can share a kernel call for `segment` are all computed by the task of the first of
  /// them. Returns that first row.
  std::size_t leader(std::size_t r, std::size_t segment) const {
    for (std::size_t other = 0; other < r; ++other) {
      if (share(other, r, segment)) return other;
    }
    // Consecutive rows of one sequence also share a call for a segment that they see only in part.
    const auto partly = [&](std::size_t row) {
      return reads(row, segment) && !share(row, row, segment);
    };
    while (partly(r) && continues(cache_, r) && partly(r - 1)) --r;
    return r;
  }

  /// The first task in [index, end) that has work. If there is none, its index is `SIZE_MAX`.
  Task find_task(std::size_t index, std::size_t end) const {
    const std::size_t rows = cache_.rows.size();
    while (index < end) {
      const std::size_t unit = index / cache_.heads;
      const Task task{index, first_ + unit / rows, unit % rows, index % cache_.heads};
      if (reads(task.row, task.segment) && leader(task.row, task.segment) == task.row) return task;
      index = (unit + 1) * cache_.heads;
    }
    return {SIZE_MAX, 0, 0, 0};
  }

  void attend(const Task& task, const kernels::BlockRun& next) const {
    const std::size_t r = task.row;
    const std::size_t segment = task.segment;
    QueryBatch batch(op_, kernels_, task.kv_head, true, next);
    batch.limit_to_segment(segment);
    const bool whole = share(r, r, segment);
    for (std::size_t other = r; other < cache_.rows.size(); ++other) {
      if (whole && !share(r, other, segment)) continue;
      if (!whole && other > r &&
          (!continues(cache_, other) || !reads(other, segment) || share(other, other, segment))) {
        break;
      }
      batch.add(other, partial(other * op_.heads, segment), head_floats());
    }
    batch.flush();
  }

  const AttentionOp& op_;
  const KvLayer& cache_;
  const kernels::KernelSet& kernels_;
  float* partials_;
  std::size_t first_ = SIZE_MAX;
  std::size_t end_ = 0;
};

}  // namespace

void cpu_attention(const AttentionOp& op, const kernels::KernelSet& kernels, Executor& executor,
                   std::span<float> scratch) noexcept {
  constexpr std::size_t few_rows = 64;
  if (op.cache.rows.empty()) return;
  if (op.cache.rows.size() <= few_rows) {
    const SegmentAttention split(op, kernels, scratch.data());
    if (split.segments() > 1 && split.floats() <= scratch.size()) return split.run(executor);
  }
  // Rows of different sequences gain nothing from bands.
  const std::size_t rows = op.cache.rows.size();
  const bool bands = continues(op.cache, rows - 1) || continues(op.cache, rows / 2);
  (bands ? attend_by_bands : attend_by_heads)(op, kernels, executor);
}

}  // namespace drywood
