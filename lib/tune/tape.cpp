#include "tune/tape.hpp"

#include <algorithm>

#include "base/checked.hpp"
#include "base/thread_pool.hpp"
#include "tune/attention.hpp"
#include "tune/row_math.hpp"

namespace drywood::tune {

Tape::Tape(const Student* student, Products& products, std::shared_ptr<Backend> backend,
           Executor& executor)
    : ForwardingBackend(std::move(backend)),
      student_(student),
      products_(products),
      executor_(executor) {}

void Tape::track(const Buffer& activations) {
  tracked_.emplace_back(std::span(activations.as<float>(), activations.size() / sizeof(float)),
                        Buffer(activations.size()));
}

float* Tape::gradient_of(const float* activation) const {
  for (const auto& [values, gradients] : tracked_) {
    const std::less<> below;
    if (below(activation, values.data()) || !below(activation, values.data() + values.size()))
      continue;
    return gradients.as<float>() + (activation - values.data());
  }
  fail(ErrorCode::internal, "the backward pass met a buffer that it does not track");
}

void Tape::differentiate(const std::function<void()>& forward, std::span<float> d_parameters,
                         const GradientObserver& observer) {
  d_parameters_ = d_parameters;
  observer_ = &observer;
  product_groups_.clear();
  group_is_open_ = false;
  temporaries_used_ = 0;
  recording_ = true;
  forward();
  const std::size_t saved = temporaries_used_;
  for (; !rules_.empty(); rules_.pop_back()) {
    temporaries_used_ = saved;
    rules_.back()();
  }
  recording_ = false;
}

void Tape::record(std::function<void()> rule) {
  group_is_open_ = false;
  if (recording_) rules_.push_back(std::move(rule));
}

/// The memory stays valid until the operation's rule has run. Without recording, it is valid only
/// until the next call.
float* Tape::temporary(std::size_t size) {
  if (!recording_) temporaries_used_ = 0;
  if (temporaries_used_ == temporaries_.size()) temporaries_.emplace_back();
  std::vector<float>& values = temporaries_[temporaries_used_++];
  if (values.size() < size) values.resize(size);
  return values.data();
}

const float* Tape::save(const float* values, std::size_t size) {
  if (!recording_ || values == nullptr) return values;
  float* copy = temporary(size);
  std::copy_n(values, size, copy);
  return copy;
}

/// Calls `body(first, count)` in parallel, for ranges that cover `size` elements.
template <class Body>
void Tape::for_ranges(std::size_t size, const Body& body) {
  constexpr std::size_t step = 8192;
  parallel_for(executor_, ceil_div(size, step), [&](std::size_t task, std::size_t /*worker*/) {
    body(task * step, std::min(step, size - task * step));
  });
}

Status Tape::embed(const EmbedOp& op) {
  unwrap(inner().embed(op));
  const Matrix& table = *op.table;
  const std::size_t size = op.tokens.size() * table.columns;
  record([=, this, &table, out = save(op.out, size)] {
    float* d_out = gradient_of(op.out);
    for (std::size_t r = 0; r < op.tokens.size() && !d_parameters_.empty(); ++r) {
      d_parameters_[student_->index(table.row_scales + op.tokens[r])] +=
          dot(d_out + r * table.columns, out + r * table.columns, table.columns);
    }
    if (table.column_factors != nullptr) {
      add_scale_gradient({table.column_factors, table.columns}, nullptr, op.tokens.size(), out,
                         d_out);
    }
    std::fill_n(d_out, size, 0.0F);
  });
  return {};
}

Status Tape::norm(const NormOp& op) {
  const std::size_t width = op.norm.gain.size();
  const float* in = save(op.in, op.rows * width);
  unwrap(inner().norm(op));
  record([=, this, out = save(op.out, op.rows * width)] {
    float* d_out = gradient_of(op.out);
    float* d_in = gradient_of(op.in);
    add_scale_gradient(op.norm.gain, op.norm.bias, op.rows, out, d_out);
    parallel_for(executor_, ceil_div(op.rows, 8), [&](std::size_t task, std::size_t /*worker*/) {
      for (std::size_t at = 8 * task * width; at < std::min(op.rows, 8 * task + 8) * width;
           at += width) {
        norm_backward(op.norm, in + at, d_out + at);
        if (d_in == d_out) continue;
        ElementwiseOps::add({d_in + at, width}, d_out + at);
        std::fill_n(d_out + at, width, 0.0F);
      }
    });
  });
  return {};
}

/// Consecutive products with one input share a rule, because they share their column factors.
Status Tape::linear(const LinearOp& op) {
  const std::size_t size = op.rows * op.weights->rows;
  if (recording_ && (!group_is_open_ || product_groups_.back().front().op.in != op.in)) {
    record([this, &group = product_groups_.emplace_back(),
            in = save(op.in, op.rows * op.weights->columns)] { backward_products(group, in); });
    group_is_open_ = true;
  }
  if (recording_ && op.weights == skipped_) {
    product_groups_.back().push_back({op, nullptr});
    return {};
  }
  const bool keeps_result = op.accumulate || (recording_ && !d_parameters_.empty());
  float* result = keeps_result ? temporary(size) : op.out;
  products_.forward({op.weights, op.rows, op.in, result});
  if (recording_) product_groups_.back().push_back({op, result});
  for_ranges(keeps_result ? size : 0, [&](std::size_t at, std::size_t count) {
    if (op.accumulate) return ElementwiseOps::add({op.out + at, count}, result + at);
    std::copy_n(result + at, count, op.out + at);
  });
  return {};
}

void Tape::backward_products(std::span<const Product> products, const float* in) {
  const LinearOp& first = products.front().op;
  const std::size_t columns = first.weights->columns;
  float* d_in = temporary(first.rows * columns);
  for (const auto& [op, result] : products) {
    const Matrix& matrix = *op.weights;
    float* d_out = gradient_of(op.out);
    if (*observer_) (*observer_)(matrix, op.rows, in, d_out);
    add_scale_gradient({matrix.row_scales, matrix.rows}, matrix.bias, op.rows, result, d_out);
    products_.backward({&matrix, op.rows, d_out, d_in, &op != &first});
    if (!op.accumulate) std::fill_n(d_out, op.rows * matrix.rows, 0.0F);
  }
  if (const float* factors = first.weights->column_factors; factors != nullptr) {
    add_scale_gradient({factors, columns}, nullptr, first.rows, in, d_in);
  }
  ElementwiseOps::add({gradient_of(first.in), first.rows * columns}, d_in);
}

/// The gradient rotates by the opposite angle.
Status Tape::rope(const RopeOp& op) {
  record([this, op] {
    float* opposite = temporary(op.rows * 2 * op.pairs);
    for (std::size_t i = 0; i < op.rows * 2 * op.pairs; ++i) {
      opposite[i] = i / op.pairs % 2 == 0 ? op.turns[i] : -op.turns[i];
    }
    unwrap(
        inner().rope({op.rows, op.heads, op.head_size, op.pairs, opposite, gradient_of(op.data)}));
  });
  return inner().rope(op);
}

/// Nothing else reads `op.up`, so its gradient may be overwritten.
Status Tape::gate(const GateOp& op) {
  const auto part = [](auto* all, std::size_t at) { return all != nullptr ? all + at : nullptr; };
  record([=, this, gate = save(op.gate, op.count), up = save(op.up, op.count)] {
    float* d_gate = gradient_of(op.gate);
    float* d_up = up != nullptr ? gradient_of(op.up) : nullptr;
    for_ranges(op.count, [&](std::size_t at, std::size_t count) {
      activate_backward(op.activation, gate + at, part(up, at), count, d_gate + at, part(d_up, at));
    });
  });
  for_ranges(op.count, [&](std::size_t at, std::size_t count) {
    activate(op.activation, op.gate + at, part(op.up, at), count, op.gate + at);
  });
  return {};
}

Status Tape::kv_write(const KvWriteOp& op) {
  written_ = op;
  return {};
}

/// Nothing else reads the queries, keys and values, so their gradients may be overwritten.
Status Tape::attention(const AttentionOp& op) {
  const KvLayer& cache = op.cache;
  const std::size_t rows = cache.rows.size();
  const std::size_t queries = rows * op.heads * cache.head_size;
  const std::size_t keys = rows * cache.heads * cache.head_size;
  const AttentionInput in{rows,
                          op.heads,
                          cache.heads,
                          cache.head_size,
                          cache.window,
                          op.scale,
                          save(op.queries, queries),
                          save(written_.keys, keys),
                          save(written_.values, keys)};
  attend(in, op.out, executor_);
  record([=, this, kv = written_] {
    float* d_out = gradient_of(op.out);
    attend_backward(in, d_out,
                    {gradient_of(op.queries), gradient_of(kv.keys), gradient_of(kv.values)},
                    executor_);
    std::fill_n(d_out, queries, 0.0F);
  });
  return {};
}

void Tape::scale(std::span<float> values, float factor) {
  ElementwiseOps::scale(values, factor);
  record([=, this] { ElementwiseOps::scale({gradient_of(values.data()), values.size()}, factor); });
}

void Tape::add(std::span<float> sums, const float* values) {
  ElementwiseOps::add(sums, values);
  record([=, this] {
    ElementwiseOps::add({gradient_of(values), sums.size()}, gradient_of(sums.data()));
  });
}

void Tape::soft_cap(std::span<float> values, float cap) {
  for_ranges(values.size(), [&](std::size_t at, std::size_t count) {
    ElementwiseOps::soft_cap(values.subspan(at, count), cap);
  });
  record([=, this, out = save(values.data(), values.size())] {
    float* d_out = gradient_of(values.data());
    for (std::size_t i = 0; i < values.size(); ++i) d_out[i] *= 1 - out[i] * out[i] / (cap * cap);
  });
}

/// Adds the gradient by the logarithms of `scales`, which each multiply one column of `values`.
/// Threads take different columns, so that no sum depends on the number of threads.
void Tape::add_scale_gradient(std::span<const float> scales, const float* bias, std::size_t rows,
                              const float* values, const float* d_values) {
  if (d_parameters_.empty()) return;
  const std::size_t width = scales.size();
  const std::size_t band = round_up(ceil_div(width, executor_.concurrency()), 64);
  float* sums = &d_parameters_[student_->index(scales.data())];
  parallel_for(executor_, ceil_div(width, band), [&](std::size_t task, std::size_t /*worker*/) {
    const std::size_t first = task * band;
    for (std::size_t at = first; at < rows * width; at += width) {
      add_products(d_values + at, values + at, bias != nullptr ? bias + first : nullptr,
                   std::min(band, width - first), sums + first);
    }
  });
}

}  // namespace drywood::tune
