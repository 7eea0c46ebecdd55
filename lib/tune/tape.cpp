#include "tune/tape.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/checked.hpp"
#include "base/exact_math.hpp"
#include "base/thread_pool.hpp"
#include "tune/attention.hpp"
#include "tune/recurrence.hpp"
#include "tune/routing.hpp"
#include "tune/row_math.hpp"
#include "tune/sequence_state.hpp"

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

void Tape::differentiate(const std::function<void()>& forward, const GradientObserver& observer,
                         const MixtureObserver& mixture_observer) {
  observer_ = &observer;
  mixture_observer_ = &mixture_observer;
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

void Tape::begin_layer(const LayerWeights& weights, float* shared_kv, float* d_shared_kv) noexcept {
  experts_ = weights.experts;
  shared_kv_ = shared_kv;
  d_shared_kv_ = d_shared_kv;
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
  const ExpertRows* expert = mixture_.expert;
  if (expert != nullptr && op.weights == expert->gate) record_gathering(op.in);
  const float* in = op.in == last_input_ ? last_copy_ : save(op.in, op.rows * op.weights->columns);
  record([this, op, in] { backward_product(op, in); });
  if (recording_) std::tie(last_input_, last_copy_) = std::pair(op.in, in);
  if (!recording_ || op.weights != skipped_) products_.forward(op);
  if (expert != nullptr && op.weights == expert->down) record_weighting(op.out);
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
  if (shared_kv_ != nullptr) store_shared_kv(op, shared_kv_);
  return {};
}

/// Nothing else reads the queries, keys and values, so their gradients may be overwritten.
Status Tape::attention(const AttentionOp& op) {
  const KvLayer& cache = op.cache;
  const std::size_t rows = cache.rows.size();
  const std::size_t queries = rows * op.heads * cache.head_size;
  const std::size_t keys = rows * cache.heads * cache.head_size;
  const KvWriteOp kv = std::exchange(written_, {});
  const bool own = kv.keys != nullptr;
  const AttentionInput in{rows,
                          op.heads,
                          cache.heads,
                          cache.head_size,
                          cache.window,
                          op.scale,
                          save(op.queries, queries),
                          own ? save(kv.keys, keys) : shared_kv_,
                          own ? save(kv.values, keys) : shared_kv_ + keys,
                          op.sinks};
  attend(in, op.out, executor_);
  record([=, this] {
    float* d_out = gradient_of(op.out);
    float* d_keys = own ? gradient_of(kv.keys) : temporary(2 * keys);
    float* d_values = own ? gradient_of(kv.values) : d_keys + keys;
    attend_backward(in, d_out, {gradient_of(op.queries), d_keys, d_values}, executor_);
    std::fill_n(d_out, queries, 0.0F);
    if (!own) return add_multiple(1, d_keys, 2 * keys, d_shared_kv_);
    if (d_shared_kv_ == nullptr) return;
    add_multiple(1, d_shared_kv_, keys, d_keys);
    add_multiple(1, d_shared_kv_ + keys, keys, d_values);
  });
  return {};
}

Status Tape::dense(const DenseOp& op) {
  record([this, op] {
    const std::size_t outputs = op.weights.size() / op.inputs;
    float* d_out = gradient_of(op.out);
    multiply({{d_out, op.rows, outputs, outputs},
              {op.weights.data(), outputs, op.inputs, op.inputs},
              gradient_of(op.in),
              op.inputs,
              true},
             executor_);
    std::fill_n(d_out, op.rows * outputs, 0.0F);
  });
  return inner().dense(op);
}

/// Each row's last tap reads its own input, and the others read the rows before.
Status Tape::convolve(const ConvolutionOp& op) {
  if (!recording_) return inner().convolve(op);
  ConvolutionOp plain = op;
  plain.activation = Activation::identity;
  plain.out = temporary(op.rows * op.channels);
  unwrap(inner().convolve(plain));
  record([this, op, sums = plain.out] {
    float* d_out = gradient_of(op.out);
    for_ranges(op.rows * op.channels, [&](std::size_t at, std::size_t count) {
      activate_backward(op.activation, sums + at, nullptr, count, d_out + at, nullptr);
    });
    float* d_first = gradient_of(op.inputs[op.taps - 1]) + op.first;
    parallel_for(executor_, op.rows, [&](std::size_t r, std::size_t /*worker*/) {
      float* d_in = d_first + r * op.width;
      for (std::size_t later = 0; later < std::min(op.taps, op.rows - r); ++later) {
        const float* weights = op.weights + (op.taps - 1 - later) * op.width + op.first;
        const float* d_sums = d_out + (r + later) * op.channels;
        for (std::size_t c = 0; c < op.channels; ++c) d_in[c] += weights[c] * d_sums[c];
      }
    });
    std::fill_n(d_out, op.rows * op.channels, 0.0F);
  });
  return inner().convolve(op);
}

/// Its inputs lie in the mixer's own buffers, which nothing overwrites within a layer.
Status Tape::recur(const RecurrenceOp& op) {
  record([this, op, rows = op.runs.front().rows] {
    float* d_out = gradient_of(op.out);
    recur_backward(op, rows, d_out,
                   {gradient_of(op.queries), gradient_of(op.keys), gradient_of(op.values),
                    gradient_of(op.decays), gradient_of(op.strengths)},
                   executor_);
    std::fill_n(d_out, rows * op.value_heads * op.value_size, 0.0F);
  });
  return inner().recur(op);
}

void Tape::note_routing(const ExpertsSpec& spec, std::span<const float> logits) {
  if (!recording_) return;
  float* chosen = mixture_.chosen = temporary(2 * logits.size());
  float* d_scores = mixture_.d_scores = chosen + logits.size();
  std::fill_n(chosen, 2 * logits.size(), 0.0F);
  record([=, this, saved = save(logits.data(), logits.size())] {
    route_backward(spec, {saved, logits.size()}, chosen, d_scores, gradient_of(logits.data()));
  });
}

/// The default body copies rows to each expert and adds up their outputs. `linear` adds the rules
/// for those two steps.
Status Tape::experts(const ExpertsOp& op) {
  if (!recording_) return Backend::experts(op);
  record([this, op] {
    std::fill_n(gradient_of(op.out), op.rows * op.experts.front().down->rows, 0.0F);
  });
  mixture_.op = op;
  mixture_.expert = op.experts.data();
  unwrap(Backend::experts(op));
  mixture_.expert = nullptr;
  record([this, op] {
    if (*mixture_observer_) (*mixture_observer_)(gradient_of(op.out));
  });
  return {};
}

void Tape::record_gathering(const float* in) {
  record([this, in, all = mixture_.op.in, expert = *mixture_.expert] {
    const std::size_t hidden = expert.gate->columns;
    float* d_in = gradient_of(in);
    for (const ExpertRows::Row& row : expert.rows) {
      add_multiple(1, d_in, hidden, gradient_of(all) + row.index * hidden);
      d_in = std::fill_n(d_in, hidden, 0.0F);
    }
  });
}

void Tape::record_weighting(const float* out) {
  const ExpertRows expert = *mixture_.expert++;
  const std::size_t hidden = expert.down->rows;
  record([=, this, mixture = mixture_, number = number_of(expert, experts_),
          saved = save(out, expert.rows.size() * hidden)] {
    for (std::size_t r = 0; r < expert.rows.size(); ++r) {
      const auto [index, weight] = expert.rows[r];
      const float* d_sum = gradient_of(mixture.op.out) + index * hidden;
      add_multiple(weight, d_sum, hidden, gradient_of(out) + r * hidden);
      const std::size_t at = index * experts_.size() + number;
      mixture.chosen[at] = 1;
      mixture.d_scores[at] = weight * dot(d_sum, saved + r * hidden, hidden);
    }
  });
}

void Tape::scale(std::span<float> values, float factor) {
  ElementwiseOps::scale(values, factor);
  record([=, this] { ElementwiseOps::scale({gradient_of(values.data()), values.size()}, factor); });
}

void Tape::scale_rows(std::span<float> values, std::span<const float> factors) {
  record([=, this, in = save(values.data(), values.size()),
          saved = save(factors.data(), factors.size())] {
    const std::size_t width = values.size() / factors.size();
    float* d_values = gradient_of(values.data());
    for (std::size_t r = 0; r < factors.size(); ++r) {
      gradient_of(factors.data())[r] += dot(d_values + r * width, in + r * width, width);
    }
    ElementwiseOps::scale_rows({d_values, values.size()}, {saved, factors.size()});
  });
  ElementwiseOps::scale_rows(values, factors);
}

/// The list of rows stays as it is within a layer.
void Tape::gather(std::span<const float* const> rows, std::size_t width, float* out) {
  ElementwiseOps::gather(rows, width, out);
  record([=, this] {
    float* d_out = gradient_of(out);
    for (const float* row : rows) {
      add_multiple(1, d_out, width, gradient_of(row));
      d_out = std::fill_n(d_out, width, 0.0F);
    }
  });
}

void Tape::decay(std::span<float> steps, std::span<const float> bias, const float* rates,
                 float* decays) {
  ElementwiseOps::decay(steps, bias, rates, decays);
  record([=, this, step = save(steps.data(), steps.size()), left = save(decays, steps.size())] {
    float* d_steps = gradient_of(steps.data());
    float* d_decays = gradient_of(decays);
    for (std::size_t i = 0; i < steps.size(); ++i) {
      const float d = d_steps[i] + std::exchange(d_decays[i], 0) * left[i] * rates[i % bias.size()];
      // This is the slope of softplus, in terms of its result.
      d_steps[i] = d * static_cast<float>(1 - exact::exp(-std::min(step[i], 30.0F)));
    }
  });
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
