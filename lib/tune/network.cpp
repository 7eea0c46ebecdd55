#include "tune/network.hpp"

#include <algorithm>
#include <numeric>

#include "base/checked.hpp"
#include "base/thread_pool.hpp"
#include "model/rope.hpp"
#include "tune/row_math.hpp"

namespace drywood::tune {
namespace {

/// Positions whose logits are in memory at once.
constexpr std::size_t head_rows = 128;

}  // namespace

Network::Network(const Student& student, Products& products, Backend& backend, Executor& executor,
                 std::size_t max_rows, Depth depth)
    : student_(student),
      d_(student.impl().description),
      weights_(student.impl().weights),
      products_(products),
      backend_(backend),
      executor_(executor),
      activation_(d_.gelu ? Activation::gelu : Activation::silu),
      positions_(max_rows) {
  const FloatMode mode;
  std::iota(positions_.begin(), positions_.end(), 0);
  const auto rows_of = [&](std::size_t width) { return allocate(max_rows, width); };
  const std::size_t queries = d_.heads * d_.head_size;
  const std::size_t keys = d_.kv_heads * d_.head_size;
  for (std::size_t i = 0; i < (depth == Depth::all_layers ? d_.layers : 1); ++i) {
    tapes_.push_back({rows_of(d_.hidden), rows_of(queries), rows_of(keys), rows_of(keys),
                      rows_of(queries), rows_of(d_.hidden), rows_of(d_.hidden),
                      d_.ungated_ffn ? nullptr : rows_of(d_.ffn), rows_of(d_.ffn),
                      rows_of(d_.hidden)});
  }
  for (float** rows : {&final_, &d_state_, &d_branch_}) *rows = rows_of(d_.hidden);
  for (float** rows : {&normed_, &d_normed_}) *rows = rows_of(std::max(d_.hidden, queries));
  for (float** rows : {&queries_, &d_queries_}) *rows = rows_of(queries);
  for (float** rows : {&keys_, &d_keys_, &d_values_}) *rows = rows_of(keys);
  for (float** rows : {&inner_, &d_inner_, &d_up_}) *rows = rows_of(d_.ffn);
  for (float** rows : {&logits_, &d_logits_}) *rows = allocate(head_rows, d_.vocabulary);
  row_scratch_ = allocate(2 * executor.concurrency(), d_.vocabulary);

  for (std::size_t i = 0; i < turns_.size(); ++i) {
    const Rope& rope = d_.ropes[i];
    const bool long_rope = i == 0 && student.impl().long_rope;
    const std::size_t pairs = rope.frequencies.size();
    turns_[i] = {rows_of(2 * pairs), rows_of(2 * pairs)};
    for (std::size_t position = 0; position < max_rows; ++position) {
      float* forth = turns_[i][0] + position * 2 * pairs;
      float* back = turns_[i][1] + position * 2 * pairs;
      rope_turns(long_rope ? rope.long_frequencies : rope.frequencies, rope.scale, position, forth);
      for (std::size_t c = 0; c < 2 * pairs; ++c) back[c] = c < pairs ? forth[c] : -forth[c];
    }
  }
}

float* Network::allocate(std::size_t rows, std::size_t width) {
  return buffers_.emplace_back(checked_mul(rows, width * sizeof(float))).as<float>();
}

template <class Body>
void Network::for_rows(std::size_t rows, const Body& body) {
  constexpr std::size_t step = 8;
  parallel_for(executor_, ceil_div(rows, step), [&](std::size_t task, std::size_t worker) {
    for (std::size_t r = task * step; r < std::min(rows, (task + 1) * step); ++r) body(r, worker);
  });
}

double Network::run(std::span<const Token> tokens, const TeacherLogits& teacher,
                    std::span<float> gradient) {
  const auto known = [&](Token id) { return static_cast<std::size_t>(id) < d_.vocabulary; };
  if (tokens.empty() || tokens.size() > positions_.size() || !std::ranges::all_of(tokens, known)) {
    fail(ErrorCode::invalid_argument, "a training sequence needs 1 to {} tokens, each below {}",
         positions_.size(), d_.vocabulary);
  }
  tokens_ = tokens;
  rows_ = tokens.size();
  gradient_ = gradient.data();
  observer_ = nullptr;
  std::ranges::fill(gradient, 0.0F);
  const std::size_t size = d_.vocabulary;
  const auto count = static_cast<float>(tokens.size());
  std::vector<double> losses(tokens.size());
  const FloatMode mode;
  embed();
  for (std::size_t i = 0; i < d_.layers; ++i) {
    forward_layer(i, i + 1 < d_.layers ? tapes_.at(i + 1).in : final_);
  }
  run_head([&](std::size_t first, std::size_t rows) {
    teacher(first, rows, d_logits_);
    for_rows(rows, [&](std::size_t r, std::size_t worker) {
      losses[first + r] = divergence(logits_ + r * size, d_logits_ + r * size, size, d_.logit_cap,
                                     1 / count, row_scratch_ + 2 * worker * size);
    });
  });
  for (std::size_t i = d_.layers; i-- > 0;) {
    backward_ffn(i);
    backward_attention(i);
  }
  backward_embedding(weights_.embedding, tokens_, d_.embedding_scale);
  if (d_.learned_positions) backward_embedding(weights_.positions, {positions_.data(), rows_}, 1);
  return std::accumulate(losses.begin(), losses.end(), 0.0) / count;
}

/// Begins a single step by copying a whole state. Returns how many values that has.
std::size_t Network::load(const float* from, float* to, const Observer* observer) {
  rows_ = positions_.size();
  gradient_ = nullptr;
  observer_ = observer;
  std::copy_n(from, rows_ * d_.hidden, to);
  return rows_ * d_.hidden;
}

void Network::advance(std::size_t layer, float* state) {
  const FloatMode mode;
  load(state, tape_of(layer).in, nullptr);
  forward_layer(layer, state);
}

void Network::probe_head(float* state, std::uint64_t seed, const Observer& observer) {
  const FloatMode mode;
  const std::size_t values = load(state, final_, &observer);
  const std::size_t size = d_.vocabulary;
  run_head([&](std::size_t first, std::size_t rows) {
    for_rows(rows, [&](std::size_t r, std::size_t /*worker*/) {
      draw_fisher_gradient(logits_ + r * size, size, d_.logit_cap, seed * rows_ + first + r,
                           d_logits_ + r * size);
    });
  });
  std::copy_n(d_state_, values, state);
}

void Network::probe_layer(std::size_t layer, const float* in, float* d_state,
                          const Observer& observer) {
  const FloatMode mode;
  const std::size_t values = load(in, tape_of(layer).in, &observer);
  forward_layer(layer, nullptr);
  std::copy_n(d_state, values, d_state_);
  backward_ffn(layer);
  backward_attention(layer);
  std::copy_n(d_state_, values, d_state);
}

void Network::embed() {
  const std::span state(tapes_[0].in, rows_ * d_.hidden);
  unwrap(backend_.embed({&weights_.embedding, tokens_, state.data()}));
  for (float& x : state) x *= d_.embedding_scale;
  if (!d_.learned_positions) return;
  unwrap(backend_.embed({&weights_.positions, {positions_.data(), rows_}, normed_}));
  add(state.data(), normed_, state.size(), state.data());
}

/// Without `out`, it only fills the tape for a probe.
void Network::forward_layer(std::size_t index, float* out) {
  const LayerWeights& layer = weights_.layers[index];
  const Tape& tape = tape_of(index);
  normed(layer.attention_norm, rows_, tape.in);
  products_.forward({&layer.query, rows_, normed_, tape.query});
  products_.forward({&layer.key, rows_, normed_, tape.key});
  products_.forward({&layer.value, rows_, normed_, tape.value});
  attend(attention_input(index), tape.attended, executor_);
  products_.forward({&layer.output, rows_, tape.attended, tape.output});
  add_branch(layer.post_attention_norm, tape.output, tape.in, tape.middle);

  normed(layer.ffn_norm, rows_, tape.middle);
  if (!d_.ungated_ffn) products_.forward({&layer.gate, rows_, normed_, tape.gate});
  products_.forward({&layer.up, rows_, normed_, tape.up});
  if (out == nullptr && !d_.post_norms) return;
  products_.forward({&layer.down, rows_, activated(tape), tape.down});
  if (out != nullptr) add_branch(layer.post_ffn_norm, tape.down, tape.middle, out);
}

/// Forth and back, which leaves the gradient by the last state in `d_state_`.
void Network::run_head(const Loss& loss) {
  normed(weights_.final_norm, rows_, final_);
  for (std::size_t first = 0; first < rows_; first += head_rows) {
    const std::size_t rows = std::min(head_rows, rows_ - first);
    const float* in = normed_ + first * d_.hidden;
    products_.forward({&weights_.head, rows, in, logits_});
    loss(first, rows);
    const Projection head{weights_.head, logits_, d_logits_};
    backward_linear(rows, in, {&head, 1}, d_state_ + first * d_.hidden);
  }
  backward_norm(weights_.final_norm, rows_, final_, normed_, d_state_);
}

void Network::backward_ffn(std::size_t index) {
  const LayerWeights& layer = weights_.layers[index];
  const Tape& tape = tape_of(index);
  const Projection down{layer.down, tape.down, backward_branch(layer.post_ffn_norm, tape.down)};
  backward_linear(rows_, activated(tape), {&down, 1}, d_inner_);
  const bool gated = !d_.ungated_ffn;
  for_rows(rows_, [&](std::size_t r, std::size_t /*worker*/) {
    const std::size_t at = r * d_.ffn;
    activate_backward(activation_, (gated ? tape.gate : tape.up) + at,
                      gated ? tape.up + at : nullptr, d_.ffn, d_inner_ + at, d_up_ + at);
  });
  const Projection inner[] = {{layer.up, tape.up, gated ? d_up_ : d_inner_},
                              {layer.gate, tape.gate, d_inner_}};
  backward_linear(rows_, normed(layer.ffn_norm, rows_, tape.middle), {inner, gated ? 2U : 1U},
                  d_normed_);
  backward_into_state(layer.ffn_norm, tape.middle);
}

void Network::backward_attention(std::size_t index) {
  const LayerWeights& layer = weights_.layers[index];
  const Tape& tape = tape_of(index);
  const Projection output{layer.output, tape.output,
                          backward_branch(layer.post_attention_norm, tape.output)};
  backward_linear(rows_, tape.attended, {&output, 1}, d_normed_);
  attend_backward(attention_input(index), d_normed_, {d_queries_, d_keys_, d_values_}, executor_);
  const auto unturn = [&](const Norm& norm, std::size_t heads, const float* in, float* d_out) {
    turn(index, heads, true, d_out);
    const std::size_t rows = rows_ * heads;
    if (d_.head_norms) backward_norm(norm, rows, in, normed(norm, rows, in), d_out);
  };
  unturn(layer.query_norm, d_.heads, tape.query, d_queries_);
  unturn(layer.key_norm, d_.kv_heads, tape.key, d_keys_);
  const Projection heads[] = {{layer.query, tape.query, d_queries_},
                              {layer.key, tape.key, d_keys_},
                              {layer.value, tape.value, d_values_}};
  backward_linear(rows_, normed(layer.attention_norm, rows_, tape.in), heads, d_normed_);
  backward_into_state(layer.attention_norm, tape.in);
}

void Network::backward_embedding(const Matrix& table, std::span<const Token> tokens, float scale) {
  unwrap(backend_.embed({&table, tokens, normed_}));
  for (float& x : std::span(normed_, rows_ * d_.hidden)) x *= scale;
  float* d_scales = gradient_ + student_.index(table.row_scales);
  for (std::size_t r = 0; r < rows_; ++r) {
    d_scales[tokens[r]] += dot(d_state_ + r * d_.hidden, normed_ + r * d_.hidden, d_.hidden);
  }
  if (table.column_factors == nullptr) return;
  add_gradient({table.column_factors, d_.hidden}, nullptr, rows_, normed_, d_state_);
}

const float* Network::normed(const Norm& norm, std::size_t rows, const float* in) {
  unwrap(backend_.norm({norm, rows, in, normed_}));
  return normed_;
}

AttentionInput Network::attention_input(std::size_t index) {
  const LayerWeights& layer = weights_.layers[index];
  const Tape& tape = tape_of(index);
  const auto prepare = [&](const Norm& norm, std::size_t heads, const float* in, float* out) {
    if (d_.head_norms) {
      unwrap(backend_.norm({norm, rows_ * heads, in, out}));
    } else {
      std::copy_n(in, rows_ * heads * d_.head_size, out);
    }
    turn(index, heads, false, out);
  };
  prepare(layer.query_norm, d_.heads, tape.query, queries_);
  prepare(layer.key_norm, d_.kv_heads, tape.key, keys_);
  const float scale = d_.attention_scale / static_cast<float>(d_.scale_by_layer ? index + 1 : 1);
  return {rows_, d_.heads, d_.kv_heads, d_.head_size, d_.windows[index],
          scale, queries_, keys_,       tape.value};
}

const float* Network::activated(const Tape& tape) {
  const bool gated = !d_.ungated_ffn;
  for_rows(rows_, [&](std::size_t r, std::size_t /*worker*/) {
    const std::size_t at = r * d_.ffn;
    activate(activation_, (gated ? tape.gate : tape.up) + at, gated ? tape.up + at : nullptr,
             d_.ffn, inner_ + at);
  });
  return inner_;
}

void Network::add_branch(const Norm& post_norm, const float* branch, const float* in, float* out) {
  if (d_.post_norms) branch = normed(post_norm, rows_, branch);
  for_rows(rows_, [&](std::size_t r, std::size_t /*worker*/) {
    add(in + r * d_.hidden, branch + r * d_.hidden, d_.hidden, out + r * d_.hidden);
  });
}

/// Returns the gradient by `branch`.
const float* Network::backward_branch(const Norm& post_norm, const float* branch) {
  if (!d_.post_norms) return d_state_;
  std::copy_n(d_state_, rows_ * d_.hidden, d_branch_);
  backward_norm(post_norm, rows_, branch, normed(post_norm, rows_, branch), d_branch_);
  return d_branch_;
}

void Network::turn(std::size_t index, std::size_t heads, bool back, float* data) {
  const std::size_t rope = d_.layer_ropes[index];
  const std::size_t pairs = d_.ropes[rope].frequencies.size();
  if (pairs == 0) return;
  unwrap(backend_.rope({rows_, heads, d_.head_size, pairs, turns_[rope][back ? 1 : 0], data}));
}

/// For matrices that read one input, and so share their column factors.
void Network::backward_linear(std::size_t rows, const float* in,
                              std::span<const Projection> projections, float* d_in) {
  bool accumulate = false;
  for (const auto& [matrix, out, d_out] : projections) {
    if (observer_ != nullptr) (*observer_)(matrix, rows, in, d_out);
    add_gradient({matrix.row_scales, matrix.rows}, matrix.bias, rows, out, d_out);
    products_.backward({&matrix, rows, d_out, d_in, std::exchange(accumulate, true)});
  }
  const Matrix& first = projections[0].matrix;
  if (first.column_factors == nullptr) return;
  add_gradient({first.column_factors, first.columns}, nullptr, rows, in, d_in);
}

/// Overwrites `d_out` with the gradient by `in`.
void Network::backward_norm(const Norm& norm, std::size_t rows, const float* in, const float* out,
                            float* d_out) {
  add_gradient(norm.gain, norm.bias, rows, out, d_out);
  for_rows(rows, [&](std::size_t r, std::size_t /*worker*/) {
    norm_backward(norm, in + r * norm.gain.size(), d_out + r * norm.gain.size());
  });
}

/// From `normed_` and `d_normed_` through the norm that opens a branch.
void Network::backward_into_state(const Norm& norm, const float* in) {
  backward_norm(norm, rows_, in, normed_, d_normed_);
  for_rows(rows_, [&](std::size_t r, std::size_t /*worker*/) {
    float* d_row = d_state_ + r * d_.hidden;
    add(d_row, d_normed_ + r * d_.hidden, d_.hidden, d_row);
  });
}

/// For `scales` that each multiply one column of `values`. Threads take columns, so that no sum
/// depends on their number.
void Network::add_gradient(std::span<const float> scales, const float* bias, std::size_t rows,
                           const float* values, const float* d_values) {
  if (gradient_ == nullptr) return;
  const std::size_t width = scales.size();
  const std::size_t band = round_up(ceil_div(width, executor_.concurrency()), 64);
  float* sums = gradient_ + student_.index(scales.data());
  parallel_for(executor_, ceil_div(width, band), [&](std::size_t task, std::size_t /*worker*/) {
    const std::size_t first = task * band;
    for (std::size_t at = first; at < rows * width; at += width) {
      add_products(d_values + at, values + at, bias != nullptr ? bias + first : nullptr,
                   std::min(band, width - first), sums + first);
    }
  });
}

}  // namespace drywood::tune
