#include "model/forward_pass.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "base/checked.hpp"
#include "base/exact_math.hpp"
#include "codec/kv_block.hpp"
#include "model/rope.hpp"

namespace drywood {

void ForwardPass::embed(std::span<const Token> tokens) {
  const ModelConfig& config = model_.config;
  unwrap(backend_.embed({&model_.weights.embedding, tokens, state_}));
  if (config.embedding_scale != 1) elementwise_.scale(state(), config.embedding_scale);
  if (config.learned_positions) {
    unwrap(backend_.embed({&model_.weights.positions, positions_, scratch_}));
    elementwise_.add(state(), scratch_);
  }
  if (config.layer_embedding_width == 0) return;
  std::ranges::copy(state(), embedded_);
  for (std::size_t r = 0; r < tokens.size(); ++r) {
    const auto token = static_cast<std::size_t>(tokens[r]);
    const Matrix& table = model_.weights.layer_embeddings[token / layer_embedding_rows];
    const auto row = static_cast<Token>(token % layer_embedding_rows);
    check(table);
    unwrap(backend_.embed({&table, {&row, 1}, layer_inputs_ + r * table.columns}));
  }
}

void ForwardPass::run_layer(std::size_t index, const LayerWeights& weights,
                            const LayerCache& cache) {
  for (const Sublayer sublayer : sublayers) run_sublayer(index, weights, sublayer, cache);
  finish_layer(index, weights);
}

void ForwardPass::run_sublayer(std::size_t index, const LayerWeights& weights, Sublayer sublayer,
                               const LayerCache& cache) {
  if (rows_.empty()) return;
  const LayerSpec& layer = model_.config.layers[index];
  if (sublayer == Sublayer::layer_input) return layer_input(index, weights);
  if (sublayer == Sublayer::ffn) {
    const bool direct = layer.experts.count == 0 && layer.residual.is_plain();
    layer.experts.count != 0 ? mixture(layer, weights)
                             : dense_ffn(layer, weights, direct ? nullptr : branch_);
    if (!direct) add_branch(layer.residual, weights.post_ffn_norm);
    return;
  }
  if (layer.is_recurrent()) {
    normalize(weights.attention_norm, state_, normed_);
    layer.mixer == Mixer::convolution ? convolution(layer, weights, cache)
                                      : recurrence(layer, weights, cache);
    if (index == last_with_memory_) keep_logit_rows(attended_, layer.recurrent.value_width());
  } else {
    attention(index, weights, cache);
  }
  if (!rows_.empty()) project_output(index, weights, Sublayer::mixer, attended_);
}

void ForwardPass::finish_layer(std::size_t index, const LayerWeights& weights) {
  if (model_.config.layers[index].output_scale)
    elementwise_.scale(state(), weights.output_scale[0]);
}

void ForwardPass::attention(std::size_t index, const LayerWeights& weights,
                            const LayerCache& place) {
  const AttentionSpec& spec = model_.config.layers[index].attention;
  KvLayer cache{.type = place.type,
                .heads = spec.kv_heads,
                .head_size = spec.head_size,
                .page_tokens = codec::block_size,
                .offset = place.offset,
                .head_bytes = codec::KvBlock{place.type, spec.head_size}.bytes(),
                .rows = rows_,
                .window = spec.window};
  if (spec.value_norm || spec.shared_kv != 0) {
    project_heads(spec, weights, cache);
  } else {
    const Norm norm = fused_norm(model_.config.layers[index], weights.attention_norm);
    unwrap(backend_.qkv({norm, &weights.query, &weights.key, &weights.value,
                         model_.config.ropes[spec.rope].frequencies.size(), rotations_[spec.rope],
                         cache, state_, queries_, scratch_, weights.query_norm, weights.key_norm}));
  }
  if (index == last_with_memory_) {
    keep_logit_rows(queries_, spec.query_width());
    if (rows_.empty()) return;
    cache.rows = rows_;
  }
  if (spec.query_growth != 0) grow_queries(spec);
  float* heads = spec.output_gate ? gates_ : attended_;
  unwrap(backend_.attention({cache, spec.heads, spec.scale, queries_, heads,
                             spec.sinks ? weights.sinks.data() : nullptr}));
  if (!spec.output_gate) return;
  normalize(weights.attention_norm, state_, normed_);
  project(weights.mixer_gate, normed_, attended_);
  gate(attended_, heads, spec.query_width(), Activation::sigmoid);
}

/// What `Backend::qkv` does, for the layers that it cannot describe.
void ForwardPass::project_heads(const AttentionSpec& spec, const LayerWeights& weights,
                                const KvLayer& cache) {
  const auto rotate = [&](const Norm& norm, std::size_t heads, float* data) {
    const std::size_t pairs = model_.config.ropes[spec.rope].frequencies.size();
    if (spec.head_norms) normalize(norm, data, data, heads);
    if (pairs == 0) return;
    unwrap(
        backend_.rope({rows_.size(), heads, spec.head_size, pairs, rotations_[spec.rope], data}));
  };
  normalize(weights.attention_norm, state_, normed_);
  project(weights.query, normed_, queries_);
  rotate(weights.query_norm, spec.heads, queries_);
  if (spec.shared_kv != 0) return;
  float* keys = scratch_;
  float* values = keys + rows_.size() * spec.kv_width();
  project(weights.key, normed_, keys);
  if (!spec.keys_as_values) project(weights.value, normed_, values);
  normalize(weights.value_norm, spec.keys_as_values ? keys : values, values, spec.kv_heads);
  rotate(weights.key_norm, spec.kv_heads, keys);
  unwrap(backend_.kv_write({cache, keys, values}));
}

void ForwardPass::grow_queries(const AttentionSpec& spec) {
  for (std::size_t r = 0; r < rows_.size(); ++r) {
    const std::size_t periods = rows_[r].position / spec.query_period;
    if (periods == 0) continue;
    const double factor = 1 + spec.query_growth * exact::log(static_cast<double>(1 + periods));
    elementwise_.scale({queries_ + r * spec.query_width(), spec.query_width()},
                       static_cast<float>(factor));
  }
}

void ForwardPass::convolution(const LayerSpec& layer, const LayerWeights& weights,
                              const LayerCache& place) {
  const std::size_t width = layer.recurrent.value_width();
  project(weights.query, normed_, attended_);
  project(weights.key, normed_, queries_);
  project(weights.value, normed_, gates_);
  gate(queries_, gates_, width, Activation::identity);
  mix({.layer = layer, .weights = weights, .places = place.states, .in = queries_, .out = gates_});
  gate(attended_, gates_, width, Activation::identity);
}

/// The delta rule normalizes each head's output and then gates it. Mamba gates first, and then
/// normalizes each group of heads, with gains of its own.
void ForwardPass::recurrence(const LayerSpec& layer, const LayerWeights& weights,
                             const LayerCache& place) {
  const RecurrentSpec& spec = layer.recurrent;
  const bool delta = layer.mixer == Mixer::gated_delta;
  const std::size_t width = spec.value_width();
  project(weights.mixer_in, normed_, queries_);
  project(weights.mixer_gate, normed_, attended_);
  project(weights.step, normed_, steps_);
  elementwise_.decay(all_rows(steps_, spec.value_heads), weights.step_bias,
                     weights.decay_rate.data(), decays_);
  if (delta) {
    project(weights.strength, normed_, steps_);
    gate(steps_, nullptr, spec.value_heads, Activation::sigmoid);
  }
  mix({layer, weights, place.states, queries_, decays_, steps_, gates_});
  if (delta) normalize(weights.mixer_norm, gates_, gates_, spec.value_heads);
  gate(attended_, gates_, width, Activation::silu);
  if (delta) return;
  if (spec.key_heads == 1) return normalize(weights.mixer_norm, attended_, attended_);
  const std::size_t size = width / spec.key_heads;
  for (std::size_t at = 0; at < rows_.size() * width; at += size) {
    const Norm norm{weights.mixer_norm.gain.subspan(at % width, size), weights.mixer_norm.epsilon};
    unwrap(backend_.norm({norm, 1, attended_ + at, attended_ + at}));
  }
}

void ForwardPass::mix(const RecurrentMixer::Step& step) {
  const kv::StatePass alone{.end = rows_.size()};
  mixer_.mix(step, passes_.empty() ? std::span(&alone, 1) : passes_);
}

void ForwardPass::replay(std::size_t index, const kv::StatePass& pass,
                         const kv::StateLayout::Layer& states) {
  mixer_.mix({model_.config.layers[index], model_.weights.layers[index], &states}, {&pass, 1});
}

/// Writes to `out` or, if that is null, adds to the state.
void ForwardPass::dense_ffn(const LayerSpec& layer, const LayerWeights& weights, float* out) {
  const FfnOp op{.norm = fused_norm(layer, weights.ffn_norm),
                 .gate = layer.ffn.gated ? &weights.gate : nullptr,
                 .up = &weights.up,
                 .down = &weights.down,
                 .rows = rows_.size(),
                 .state = state_,
                 .scratch = scratch_,
                 .activation = layer.ffn.activation,
                 .out = out};
  // The default body needs only the primitives, so it serves a backend whose own ignores `out`.
  unwrap(out == nullptr || backend_has_ffn_out_ ? backend_.ffn(op) : backend_.Backend::ffn(op));
}

/// Writes the sum of the experts and of any shared expert to `branch_`.
void ForwardPass::mixture(const LayerSpec& layer, const LayerWeights& weights) {
  const ExpertsSpec& spec = layer.experts;
  const std::size_t hidden = model_.config.hidden;
  normalize(spec.own_norms ? weights.router_norm : weights.ffn_norm, state_, normed_);
  project(weights.router, normed_, steps_);
  const std::span<float> logits = all_rows(steps_, spec.count);
  if (spec.own_norms) {
    elementwise_.scale(logits, 1 / std::sqrt(static_cast<float>(hidden)));
    normalize(weights.experts_norm, state_, normed_);
  }
  const std::span<const ExpertRows> chosen = router_.route(spec, weights, logits);
  elementwise_.note_routing(spec, logits);
  for (const ExpertRows& expert : chosen) {
    for (const Matrix* matrix : {expert.gate, expert.up, expert.down}) check(*matrix);
  }
  unwrap(
      backend_.experts({chosen, layer.ffn.activation, rows_.size(), normed_, branch_, scratch_}));
  if (spec.own_norms) normalize(weights.post_experts_norm, branch_, branch_);
  if (layer.ffn.width == 0) return;

  float* shared = gates_;
  dense_ffn(layer, weights, shared);
  if (spec.own_norms) normalize(weights.post_shared_norm, shared, shared);
  if (spec.shared_gate) {
    project(weights.shared_gate, normed_, steps_);
    gate(steps_, nullptr, 1, Activation::sigmoid);
    elementwise_.scale_rows(all_rows(shared, hidden), all_rows(steps_, 1));
  }
  elementwise_.add(all_rows(branch_, hidden), shared);
}

void ForwardPass::layer_input(std::size_t index, const LayerWeights& weights) {
  const ModelConfig& config = model_.config;
  const auto [width, offset] = config.layers[index].input;
  if (width == 0) return;
  project(weights.input_gate, state_, attended_);

  const std::span<float> input = all_rows(queries_, width);
  project(weights.input_projection, embedded_, queries_);
  elementwise_.scale(input, 1 / std::sqrt(static_cast<float>(config.hidden)));
  normalize(weights.input_norm, queries_, queries_);
  gathered_.clear();
  for (const std::size_t origin : origins_) {
    gathered_.push_back(layer_inputs_ + origin * config.layer_embedding_width + offset);
  }
  elementwise_.gather(gathered_, width, gates_);
  elementwise_.scale(all_rows(gates_, width), std::sqrt(static_cast<float>(width)));
  elementwise_.add(input, gates_);
  elementwise_.scale(input, std::numbers::sqrt2_v<float> / 2);

  gate(attended_, queries_, width, config.layers[index].ffn.activation);
  project_output(index, weights, Sublayer::layer_input, attended_);
}

void ForwardPass::project_output(std::size_t index, const LayerWeights& weights, Sublayer sublayer,
                                 const float* in) {
  const ResidualSpec& residual = model_.config.layers[index].residual;
  const bool plain = residual.is_plain();
  const Matrix& matrix = weights.*output_role(sublayer).member;
  unwrap(backend_.linear({&matrix, rows_.size(), in, plain ? state_ : branch_, plain}));
  if (plain) return;
  add_branch(residual, sublayer == Sublayer::mixer ? weights.post_attention_norm
                       : sublayer == Sublayer::ffn ? weights.post_ffn_norm
                                                   : weights.post_input_norm);
}

void ForwardPass::add_branch(const ResidualSpec& residual, const Norm& post_norm) {
  float* branch = residual.post_norm ? scratch_ : branch_;
  if (residual.post_norm) normalize(post_norm, branch_, branch);
  if (residual.scale != 1) elementwise_.scale({branch, state().size()}, residual.scale);
  elementwise_.add(state(), branch);
}

void ForwardPass::logits(const Matrix& head, std::size_t first, std::size_t count, float* out) {
  const ModelConfig& config = model_.config;
  const float* in = state_ + first * config.hidden;
  unwrap(backend_.logits({model_.weights.final_norm, &head, count, in, out, scratch_}));
  if (config.logit_scale != 1) elementwise_.scale({out, count * head.rows}, config.logit_scale);
  if (config.logit_cap != 0) elementwise_.soft_cap({out, count * head.rows}, config.logit_cap);
}

void ForwardPass::normalize(const Norm& norm, const float* in, float* out, std::size_t parts) {
  unwrap(backend_.norm({norm, rows_.size() * parts, in, out}));
}

Norm ForwardPass::fused_norm(const LayerSpec& layer, const Norm& norm) {
  if (!layer.residual.normalizes_stream) return norm;
  normalize(norm, state_, state_);
  return {};
}

void ForwardPass::project(const Matrix& matrix, const float* in, float* out) {
  unwrap(backend_.linear({&matrix, rows_.size(), in, out}));
}

void ForwardPass::project(const DenseWeights& weights, const float* in, float* out) {
  unwrap(
      backend_.dense({weights.values, model_.config.hidden, weights.bias, rows_.size(), in, out}));
}

void ForwardPass::gate(float* gate, const float* up, std::size_t width, Activation activation) {
  unwrap(backend_.gate({rows_.size() * width, gate, up, activation}));
}

void ForwardPass::check(const Matrix& matrix) const {
  if (model_.file) model_.file->ensure_checked(matrix.data);
}

ForwardPass::ForwardPass(const ModelImpl& model, Backend& backend, ElementwiseOps& elementwise,
                         std::size_t max_rows)
    : model_(model),
      backend_(backend),
      elementwise_(elementwise),
      backend_has_ffn_out_(backend.features().ffn_out),
      mixer_(model.config, backend, elementwise, mixer_buffers_, max_rows),
      router_(model.config, max_rows) {
  const std::vector<LayerSpec>& layers = model.config.layers;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    if (layers[i].is_recurrent()) passes_.reserve(max_rows);
    if (layers[i].is_recurrent() || layers[i].has_own_kv()) last_with_memory_ = i;
  }
  rows_.reserve(max_rows);
  positions_.reserve(max_rows);
  logit_rows_.reserve(max_rows);
  origins_.reserve(max_rows);
  gathered_.reserve(max_rows);
  allocate(max_rows);
}

/// Each buffer is as wide as the widest layer needs it.
void ForwardPass::allocate(std::size_t max_rows) {
  const ModelConfig& config = model_.config;
  const std::size_t hidden = config.hidden;
  std::vector<std::pair<float**, std::size_t>> sizes;
  const auto need = [&](float*& buffer, std::size_t width, std::size_t rows) {
    auto entry = std::ranges::find(sizes, &buffer, &decltype(sizes)::value_type::first);
    if (entry == sizes.end()) entry = sizes.insert(entry, {&buffer, 0});
    const std::size_t bytes = checked_mul(round_up(width * sizeof(float), cache_line), rows);
    entry->second = std::max(entry->second, bytes);
  };
  const auto widen = [&](std::initializer_list<float**> buffers, std::size_t width) {
    for (float** buffer : buffers) need(*buffer, width, max_rows);
  };
  BackendLimits limits{max_rows, hidden};
  widen({&state_}, hidden);
  for (std::size_t i = 0; i < rotations_.size(); ++i) {
    widen({&rotations_[i]}, 2 * config.ropes[i].frequencies.size());
  }
  for (const LayerSpec& layer : config.layers) {
    const AttentionSpec& attention = layer.attention;
    const RecurrentSpec& recurrent = layer.recurrent;
    const std::size_t mixed =
        layer.is_recurrent() ? recurrent.value_width() : attention.query_width();
    const std::size_t ffn = std::max(layer.ffn.width, layer.experts.width);
    limits.columns = std::max({limits.columns, mixed, ffn, layer.input.width});
    limits.experts = std::max(limits.experts, layer.experts.used);
    widen({&queries_, &attended_}, mixed);
    widen({&scratch_}, hidden + 2 * std::max(ffn, attention.kv_width()));
    if (!layer.residual.is_plain()) widen({&branch_}, hidden);
    if (layer.is_recurrent() || attention.output_gate) widen({&gates_}, mixed);
    if (!layer.has_own_kv() || attention.output_gate || attention.value_norm) {
      widen({&normed_}, hidden);
    }
    if (layer.is_recurrent() && layer.mixer != Mixer::convolution) {
      const std::size_t rows = RecurrentMixer::capacity(max_rows);
      widen({&queries_}, recurrent.channels());
      widen({&steps_, &decays_}, recurrent.value_heads);
      need(mixer_buffers_.keys, 2 * recurrent.key_width(), rows);
      need(mixer_buffers_.values, mixed, rows);
      need(mixer_buffers_.decays, recurrent.value_heads, rows);
      need(mixer_buffers_.strengths, recurrent.value_heads, rows);
    }
    if (layer.experts.count != 0) {
      widen({&normed_, &branch_}, hidden);
      widen({&gates_}, layer.ffn.width != 0 ? hidden : 0);
      widen({&steps_}, layer.experts.count);
      widen({&scratch_}, 2 * hidden + 2 * ffn);
    }
    if (layer.input.width != 0) widen({&queries_, &attended_, &gates_}, layer.input.width);
  }
  widen({&embedded_}, config.layer_embedding_width != 0 ? hidden : 0);
  widen({&layer_inputs_}, config.layer_embedding_width);
  backend_bytes_ = unwrap(backend_.reserve(limits));

  std::size_t total = 0;
  for (const auto& part : sizes) total = checked_add(total, part.second);
  buffer_ = Buffer(total);
  std::byte* next = buffer_.data();
  for (const auto& [pointer, bytes] : sizes) {
    *pointer = reinterpret_cast<float*>(std::exchange(next, next + bytes));
  }
}

void ForwardPass::clear() noexcept {
  rows_.clear();
  positions_.clear();
  logit_rows_.clear();
  origins_.clear();
  passes_.clear();
}

void ForwardPass::add_row(std::size_t position, bool needs_logits) {
  for (std::size_t i = 0; i < rotations_.size(); ++i) {
    const Rope& rope = model_.config.ropes[i];
    const auto& frequencies = i == 0 && model_.long_rope ? rope.long_frequencies : rope.frequencies;
    rope_rotations(frequencies, rope.scale, position,
                   rotations_[i] + rows_.size() * 2 * frequencies.size());
  }
  if (needs_logits) logit_rows_.push_back(rows_.size());
  origins_.push_back(rows_.size());
  positions_.push_back(static_cast<Token>(position));
  rows_.push_back({nullptr, position});
}

/// Moves up the rows that need logits, in `more` and in all that later layers read.
void ForwardPass::keep_logit_rows(float* more, std::size_t width) noexcept {
  const ModelConfig& config = model_.config;
  for (std::size_t to = 0; to < logit_rows_.size(); ++to) {
    const std::size_t from = logit_rows_[to];
    const auto move_row = [&](float* rows, std::size_t size) {
      std::memmove(rows + to * size, rows + from * size, size * sizeof(float));
    };
    move_row(state_, config.hidden);
    move_row(more, width);
    if (config.layer_embedding_width != 0) move_row(embedded_, config.hidden);
    for (std::size_t i = 0; i < rotations_.size(); ++i) {
      move_row(rotations_[i], 2 * config.ropes[i].frequencies.size());
    }
    rows_[to] = rows_[from];
    origins_[to] = origins_[from];
  }
  rows_.resize(logit_rows_.size());
  origins_.resize(logit_rows_.size());
}

}  // namespace drywood
