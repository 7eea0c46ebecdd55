#include "tune/tape.hpp"

#include <algorithm>
#include <tuple>

#include "base/checked.hpp"
#include "base/thread_pool.hpp"
#include "tune/attention.hpp"
#include "tune/row_math.hpp"

namespace drywood::tune {

Tape::Tape(Products& products, std::shared_ptr<Backend> backend, Executor& executor)
    : ForwardingBackend(std::move(backend)), products_(products), executor_(executor) {}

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

void Tape::differentiate(const std::function<void()>& forward, const GradientObserver& observer) {
  observer_ = &observer;
  last_input_ = nullptr;
  temporaries_used_ = 0;
  recording_ = true;
  forward();
  const std::size_t saved = temporaries_used_;
  for (; !rules_.empty(); rules_.pop_back()) {
    temporaries_used_ = saved;
    rules_.back()();
  }
  recording_ = false;
  last_input_ = nullptr;
}

void Tape::record(std::function<void()> rule) {
  last_input_ = nullptr;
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

Status Tape::norm(const NormOp& op) {
  const std::size_t width = op.norm.gain.size();
  const float* in = save(op.in, op.rows * width);
  unwrap(inner().norm(op));
  record([=, this] {
    float* d_out = gradient_of(op.out);
    float* d_in = gradient_of(op.in);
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

Status Tape::linear(const LinearOp& op) {
  const float* in = op.in == last_input_ ? last_copy_ : save(op.in, op.rows * op.weights->columns);
  record([this, op, in] { backward_product(op, in); });
  if (recording_) std::tie(last_input_, last_copy_) = std::pair(op.in, in);
  if (!recording_ || op.weights != skipped_) products_.forward(op);
  return {};
}

void Tape::backward_product(const LinearOp& op, const float* in) {
  float* d_out = gradient_of(op.out);
  if (*observer_) (*observer_)(*op.weights, op.rows, in, d_out);
  products_.backward({op.weights, op.rows, d_out, gradient_of(op.in), true});
  if (!op.accumulate) std::fill_n(d_out, op.rows * op.weights->rows, 0.0F);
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

}  // namespace drywood::tune
