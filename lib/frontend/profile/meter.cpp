#include "profile/meter.hpp"

#include <algorithm>

namespace drywood::profile {
namespace {

/// With its share of the scales and offsets.
double bits_a_weight(const Matrix& matrix) {
  const double group = matrix.scaling == GroupScales::nibbles ? 0.125
                       : matrix.scaling == GroupScales::bytes ? 0.25
                                                              : 0.5;
  const double scales =
      (group + (matrix.superblocks ? 0.0625 : 0)) * (matrix.group_offsets ? 2 : 1);
  switch (matrix.format) {
    case WeightFormat::int3: return 3 + scales;
    case WeightFormat::int4: return 4 + scales;
    case WeightFormat::int5: return 5 + scales;
    case WeightFormat::int6: return 6 + scales;
    case WeightFormat::int8: return 8 + scales;
    case WeightFormat::f16:
    case WeightFormat::bf16: return 16;
    case WeightFormat::f32: break;
  }
  return 32;
}

Cost matrix_work(std::size_t rows, std::initializer_list<const Matrix*> matrices) {
  Cost work{.rows = real(rows)};
  for (const Matrix* matrix : matrices) {
    if (matrix == nullptr) continue;
    const double weights = real(matrix->rows * matrix->columns);
    work.bytes += weights * bits_a_weight(*matrix) / 8 + real(matrix->rows * sizeof(float));
    work.products += weights * real(rows);
  }
  return work;
}

Cost attention_work(const AttentionOp& op) {
  const KvLayer& cache = op.cache;
  std::size_t seen = 0;
  std::size_t read = 0;
  const KvRow* previous = nullptr;
  for (const KvRow& row : cache.rows) {
    const std::size_t visible = std::min(row.position + 1, cache.window ? cache.window : SIZE_MAX);
    const bool same_sequence = previous != nullptr && previous->pages == row.pages;
    seen += visible;
    read += same_sequence ? std::min(visible, row.position - previous->position) : visible;
    previous = &row;
  }
  return {.bytes = real(read) * position_bytes(cache),
          .products = real(2 * seen * op.heads * cache.head_size),
          .rows = real(cache.rows.size())};
}

/// A state is read unless it is still zero, and written once for each save.
Cost recurrence_work(const RecurrenceOp& op) {
  const double values = real(op.value_heads * op.value_size * op.key_size);
  Cost work;
  for (const StateRun& run : op.runs) {
    work.bytes +=
        values * real(sizeof(float) * (run.saves.size() + (run.pages != nullptr ? 1 : 0)));
    // Each row updates the state, after any recall. One with an output also reads it.
    work.products += values * real((op.delta_rule ? 3 : 2) * run.rows - run.replayed);
    work.rows += real(run.rows);
  }
  return work;
}

Cost float_work(std::size_t rows, std::size_t weights) {
  return {
      .bytes = real(weights * sizeof(float)), .products = real(weights * rows), .rows = real(rows)};
}

/// Stands for an operation that is left out. What it left undefined could end up in a state.
Status zeros(float* out, std::size_t count) {
  if (out != nullptr) std::fill_n(out, count, 0.0F);
  return {};
}

}  // namespace

double position_bytes(const KvLayer& cache) {
  return real(cache.heads * cache.head_bytes) / real(cache.page_tokens);
}

template <class Op>
Status Meter::timed(Status (Backend::*call)(const Op&), const Op& op, Cost work, Cost& sum) {
  const auto start = steady_time();
  Status status = (inner().*call)(op);
  work.ms = ms_since(start);
  sum += work;
  return status;
}

Status Meter::linear(const LinearOp& op) {
  return timed(&Backend::linear, op, matrix_work(op.rows, {op.weights}), cost_.layers);
}

Status Meter::attention(const AttentionOp& op) {
  return timed(&Backend::attention, op, attention_work(op), cost_.attention);
}

Status Meter::dense(const DenseOp& op) {
  return timed(&Backend::dense, op, float_work(op.rows, op.weights.size()), cost_.layers);
}

Status Meter::convolve(const ConvolutionOp& op) {
  return timed(&Backend::convolve, op, float_work(op.rows, op.taps * op.channels), cost_.layers);
}

Status Meter::recur(const RecurrenceOp& op) {
  return timed(&Backend::recur, op, recurrence_work(op), cost_.attention);
}

Status Meter::qkv(const QkvOp& op) {
  const Cost work = matrix_work(op.cache.rows.size(), {op.query, op.key, op.value});
  return timed(&Backend::qkv, op, work, cost_.layers);
}

Status Meter::ffn(const FfnOp& op) {
  return timed(&Backend::ffn, op, matrix_work(op.rows, {op.gate, op.up, op.down}), cost_.layers);
}

Status Meter::experts(const ExpertsOp& op) {
  Cost work;
  for (const ExpertRows& expert : op.experts) {
    work += matrix_work(expert.rows.size(), {expert.gate, expert.up, expert.down});
  }
  return timed(&Backend::experts, op, work, cost_.layers);
}

Status Meter::logits(const LogitsOp& op) {
  return timed(&Backend::logits, op, matrix_work(op.rows, {op.head}), cost_.head);
}

Status Filler::linear(const LinearOp& op) {
  if (!filling_) return Meter::linear(op);
  return zeros(op.accumulate ? nullptr : op.out, op.rows * op.weights->rows);
}

Status Filler::kv_write(const KvWriteOp& op) {
  if (!filling_) return Meter::kv_write(op);
  const KvLayer& cache = op.cache;
  while (noise_.size() < cache.rows.size() * cache.heads * cache.head_size) {
    noise_.push_back(std::uniform_real_distribution<float>(-1, 1)(random_));
  }
  written_[cache.window] += real(cache.rows.size()) * position_bytes(cache);
  return Meter::kv_write({cache, noise_.data(), noise_.data()});
}

Status Filler::attention(const AttentionOp& op) {
  if (!filling_) return Meter::attention(op);
  return zeros(op.out, op.cache.rows.size() * op.heads * op.cache.head_size);
}

Status Filler::dense(const DenseOp& op) {
  return filling_ ? zeros(op.out, op.rows * op.weights.size() / op.inputs) : Meter::dense(op);
}

Status Filler::convolve(const ConvolutionOp& op) {
  return filling_ ? zeros(op.out, op.rows * op.channels) : Meter::convolve(op);
}

Status Filler::recur(const RecurrenceOp& op) {
  if (!filling_) return Meter::recur(op);
  const std::size_t width = op.value_heads * op.value_size;
  std::size_t rows = 0;
  for (const StateRun& run : op.runs) {
    rows += run.rows - run.replayed;
    for (const StateRun::Save& save : run.saves) {
      for (const auto& [page, offset] : op.slices) {
        std::fill_n(save.pages[page] + offset,
                    width * op.key_size * sizeof(float) / op.slices.size(), std::byte{});
      }
    }
  }
  return zeros(op.out, rows * width);
}

Status Filler::qkv(const QkvOp& op) { return filling_ ? kv_write({op.cache}) : Meter::qkv(op); }

Status Filler::ffn(const FfnOp& op) {
  return filling_ ? zeros(op.out, op.rows * op.down->rows) : Meter::ffn(op);
}

Status Filler::experts(const ExpertsOp& op) {
  return filling_ ? zeros(op.out, op.rows * op.experts.front().down->rows) : Meter::experts(op);
}

}  // namespace drywood::profile
