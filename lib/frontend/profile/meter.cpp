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

Status Meter::qkv(const QkvOp& op) {
  const Cost work = matrix_work(op.cache.rows.size(), {op.query, op.key, op.value});
  return timed(&Backend::qkv, op, work, cost_.layers);
}

Status Meter::ffn(const FfnOp& op) {
  return timed(&Backend::ffn, op, matrix_work(op.rows, {op.gate, op.up, op.down}), cost_.layers);
}

Status Meter::logits(const LogitsOp& op) {
  return timed(&Backend::logits, op, matrix_work(op.rows, {op.head}), cost_.head);
}

}  // namespace drywood::profile
