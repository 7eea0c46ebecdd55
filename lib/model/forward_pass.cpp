#include "model/forward_pass.hpp"

#include <algorithm>
#include <cstring>

#include "base/checked.hpp"
#include "base/exact_math.hpp"
#include "codec/kv_block.hpp"
#include "model/rope.hpp"

namespace drywood {

void ForwardPass::embed(std::span<const Token> tokens) {
  const ModelConfig& config = model_.config;
  unwrap(backend_.embed({&model_.weights.embedding, tokens, state_}));
  if (config.embedding_scale != 1) elementwise_.scale(state(), config.embedding_scale);
  if (!config.learned_positions) return;
  unwrap(backend_.embed({&model_.weights.positions, positions_, scratch_}));
  elementwise_.add(state(), scratch_);
}

void ForwardPass::run_layer(std::size_t index, const LayerWeights& weights,
                            const LayerCache& cache) {
  for (const Sublayer sublayer : sublayers) run_sublayer(index, weights, sublayer, cache);
}

void ForwardPass::run_sublayer(std::size_t index, const LayerWeights& weights, Sublayer sublayer,
                               const LayerCache& cache) {
  if (rows_.empty()) return;
  switch (sublayer) {
    case Sublayer::mixer: return attention(index, weights, cache);
    case Sublayer::ffn: return feed_forward(model_.config.layers[index], weights);
  }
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
  unwrap(backend_.qkv({weights.attention_norm, &weights.query, &weights.key, &weights.value,
                       model_.config.ropes[spec.rope].frequencies.size(), rotations_[spec.rope],
                       cache, state_, queries_, scratch_, weights.query_norm, weights.key_norm}));
  if (index + 1 == model_.config.layers.size()) {
    keep_logit_rows(spec.query_width());
    if (rows_.empty()) return;
    cache.rows = rows_;
  }
  unwrap(backend_.attention({cache, spec.heads, spec.scale, queries_, attended_}));
  project_output(index, weights, Sublayer::mixer, attended_);
}

void ForwardPass::feed_forward(const LayerSpec& layer, const LayerWeights& weights) {
  const bool plain = layer.residual.is_plain();
  const FfnOp op{.norm = weights.ffn_norm,
                 .gate = layer.ffn.gated ? &weights.gate : nullptr,
                 .up = &weights.up,
                 .down = &weights.down,
                 .rows = rows_.size(),
                 .state = state_,
                 .scratch = scratch_,
                 .activation = layer.ffn.activation,
                 .out = plain ? nullptr : branch_};
  // The default body needs only the primitives, so it serves a backend whose own ignores `out`.
  unwrap(plain || backend_has_ffn_out_ ? backend_.ffn(op) : backend_.Backend::ffn(op));
  if (!plain) add_branch(layer.residual, weights.post_ffn_norm);
}

void ForwardPass::project_output(std::size_t index, const LayerWeights& weights, Sublayer sublayer,
                                 const float* in) {
  const ResidualSpec& residual = model_.config.layers[index].residual;
  const bool plain = residual.is_plain();
  const Matrix& matrix = weights.*output_role(sublayer).member;
  unwrap(backend_.linear({&matrix, rows_.size(), in, plain ? state_ : branch_, plain}));
  if (plain) return;
  add_branch(residual,
             sublayer == Sublayer::ffn ? weights.post_ffn_norm : weights.post_attention_norm);
}

void ForwardPass::add_branch(const ResidualSpec& residual, const Norm& post_norm) {
  float* branch = residual.post_norm ? scratch_ : branch_;
  if (residual.post_norm) unwrap(backend_.norm({post_norm, rows_.size(), branch_, branch}));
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

ForwardPass::ForwardPass(const ModelImpl& model, Backend& backend, ElementwiseOps& elementwise,
                         std::size_t max_rows)
    : model_(model),
      backend_(backend),
      elementwise_(elementwise),
      backend_has_ffn_out_(backend.features().ffn_out) {
  const ModelConfig& config = model.config;
  std::size_t queries = 0;
  std::size_t keys = 0;
  std::size_t ffn = 0;
  std::size_t branch = 0;
  for (const LayerSpec& layer : config.layers) {
    queries = std::max(queries, layer.attention.query_width());
    keys = std::max(keys, layer.attention.kv_width());
    ffn = std::max(ffn, layer.ffn.width);
    if (!layer.residual.is_plain()) branch = config.hidden;
  }
  backend_bytes_ = unwrap(backend.reserve({max_rows, std::max({config.hidden, ffn, queries})}));
  rows_.reserve(max_rows);
  positions_.reserve(max_rows);
  logit_rows_.reserve(max_rows);

  const std::pair<float**, std::size_t> widths[] = {
      {&state_, config.hidden},
      {&branch_, branch},
      {&rotations_[0], 2 * config.ropes[0].frequencies.size()},
      {&rotations_[1], 2 * config.ropes[1].frequencies.size()},
      {&queries_, queries},
      {&attended_, queries},
      {&scratch_, config.hidden + 2 * std::max(ffn, keys)}};
  const auto bytes = [&](std::size_t width) {
    return checked_mul(round_up(width * sizeof(float), cache_line), max_rows);
  };
  std::size_t total = 0;
  for (const auto& part : widths) total = checked_add(total, bytes(part.second));
  buffer_ = Buffer(total);
  std::byte* next = buffer_.data();
  for (const auto& [pointer, width] : widths) {
    *pointer = reinterpret_cast<float*>(std::exchange(next, next + bytes(width)));
  }
}

void ForwardPass::clear() noexcept {
  rows_.clear();
  positions_.clear();
  logit_rows_.clear();
}

void ForwardPass::add_row(std::size_t position, bool needs_logits) {
  for (std::size_t i = 0; i < rotations_.size(); ++i) {
    const Rope& rope = model_.config.ropes[i];
    const auto& frequencies = i == 0 && model_.long_rope ? rope.long_frequencies : rope.frequencies;
    rope_rotations(frequencies, rope.scale, position,
                   rotations_[i] + rows_.size() * 2 * frequencies.size());
  }
  if (needs_logits) logit_rows_.push_back(rows_.size());
  positions_.push_back(static_cast<Token>(position));
  rows_.push_back({nullptr, position});
}

void ForwardPass::keep_logit_rows(std::size_t query_width) noexcept {
  for (std::size_t to = 0; to < logit_rows_.size(); ++to) {
    const std::size_t from = logit_rows_[to];
    const auto move_row = [&](float* rows, std::size_t width) {
      std::memmove(rows + to * width, rows + from * width, width * sizeof(float));
    };
    move_row(state_, model_.config.hidden);
    move_row(queries_, query_width);
    rows_[to] = rows_[from];
  }
  rows_.resize(logit_rows_.size());
}

void ElementwiseOps::scale(std::span<float> values, float factor) {
  for (float& x : values) x *= factor;
}

void ElementwiseOps::add(std::span<float> sums, const float* values) {
  for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += values[i];
}

void ElementwiseOps::soft_cap(std::span<float> values, float cap) {
  for (float& x : values) {
    x = static_cast<float>(cap * (1 - 2 / (exact::exp(2 * (x / double{cap})) + 1)));
  }
}

}  // namespace drywood
