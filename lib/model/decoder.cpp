#include "model/decoder.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include "base/checked.hpp"
#include "base/exact_math.hpp"
#include "base/finite.hpp"
#include "model/rope.hpp"

namespace drywood {
namespace {

/// cap * tanh(x / cap).
void cap_logits(std::span<float> logits, double cap) noexcept {
  for (float& x : logits) x = static_cast<float>(cap * (1 - 2 / (exact::exp(2 * (x / cap)) + 1)));
}

}  // namespace

Decoder::Decoder(const ModelImpl& model, Backend& backend, std::size_t max_rows)
    : model_(model), backend_(backend), max_rows_(max_rows) {
  const Description& d = model.description;
  const std::size_t queries = d.heads * d.head_size;
  backend_bytes_ = unwrap(backend.reserve({max_rows, std::max({d.hidden, d.ffn, queries})}));
  tokens_.reserve(max_rows);
  positions_.reserve(max_rows);
  tables_.reserve(max_rows);
  places_.reserve(max_rows);
  logit_rows_.reserve(max_rows);

  const std::pair<float**, std::size_t> widths[] = {
      {&state_, d.hidden},
      {&branch_, d.post_norms ? d.hidden : 0},
      {&turns_[0], 2 * d.ropes[0].frequencies.size()},
      {&turns_[1], 2 * d.ropes[1].frequencies.size()},
      {&queries_, queries},
      {&attended_, queries},
      {&scratch_, d.hidden + 2 * std::max(d.ffn, d.kv_heads * d.head_size)}};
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

void Decoder::clear() noexcept {
  tokens_.clear();
  positions_.clear();
  tables_.clear();
  places_.clear();
  logit_rows_.clear();
}

void Decoder::add(Token token, kv::PageTables tables, std::size_t position, bool needs_logits) {
  for (std::size_t i = 0; i < turns_.size(); ++i) {
    const Rope& rope = model_.description.ropes[i];
    const auto& frequencies = i == 0 && model_.long_rope ? rope.long_frequencies : rope.frequencies;
    rope_turns(frequencies, rope.scale, position,
               turns_[i] + tokens_.size() * 2 * frequencies.size());
  }
  positions_.push_back(static_cast<Token>(position));
  if (needs_logits) logit_rows_.push_back(tokens_.size());
  tokens_.push_back(token);
  tables_.push_back(tables);
  places_.push_back({nullptr, position});
}

float* Decoder::run(const KvLayout& layout, float* logits) {
  if (tokens_.empty()) return logits;
  const Weights& weights = model_.weights;
  embed();
  for (std::size_t i = 0; i < weights.layers.size(); ++i) run_layer(i, layout);
  const std::size_t rows = logit_rows_.size();
  if (rows > 0) {
    unwrap(backend_.logits({weights.final_norm, &weights.head, rows, state_, logits, scratch_}));
  }
  if (const float cap = model_.description.logit_cap; cap != 0) {
    cap_logits({logits, rows * weights.head.rows}, cap);
  }
  // Quantizing a row that is not finite hides that, and the head would give plausible logits.
  const std::size_t hidden = model_.description.hidden;
  for (std::size_t row = 0; row < rows; ++row) {
    if (all_finite({state_ + row * hidden, hidden})) continue;
    std::fill_n(logits + row * weights.head.rows, weights.head.rows,
                std::numeric_limits<float>::quiet_NaN());
  }
  clear();
  return logits + rows * weights.head.rows;
}

void Decoder::embed() {
  const Description& d = model_.description;
  unwrap(backend_.embed({&model_.weights.embedding, tokens_, state_}));
  if (const float scale = d.embedding_scale; scale != 1) {
    for (float& x : std::span(state_, tokens_.size() * d.hidden)) x *= scale;
  }
  if (d.learned_positions) {
    unwrap(backend_.embed({&model_.weights.positions, positions_, scratch_}));
    add_scratch();
  }
}

void Decoder::run_layer(std::size_t index, const KvLayout& layout) {
  const Description& d = model_.description;
  const LayerWeights& layer = model_.weights.layers[index];
  const KvLayout::Place& place = layout.layers[index];
  for (std::size_t row = 0; row < places_.size(); ++row) {
    places_[row].pages = tables_[row][place.group];
  }
  KvLayer cache{.type = layout.block.type,
                .heads = d.kv_heads,
                .head_size = d.head_size,
                .page_tokens = codec::block_size,
                .offset = place.offset,
                .head_bytes = layout.block.bytes(),
                .rows = places_,
                .window = d.windows[index]};
  const std::size_t rope = d.layer_ropes[index];
  unwrap(backend_.qkv({layer.attention_norm, &layer.query, &layer.key, &layer.value,
                       d.ropes[rope].frequencies.size(), turns_[rope], cache, state_, queries_,
                       scratch_, layer.query_norm, layer.key_norm}));
  if (index + 1 == d.layers) {
    keep_logit_rows();
    if (places_.empty()) return;
    cache.rows = places_;
  }
  const std::size_t rows = places_.size();
  const float scale = d.attention_scale / static_cast<float>(d.scale_by_layer ? index + 1 : 1);
  unwrap(backend_.attention({cache, d.heads, scale, queries_, attended_}));
  unwrap(backend_.linear(
      {&layer.output, rows, attended_, d.post_norms ? branch_ : state_, !d.post_norms}));
  if (d.post_norms) add_branch(layer.post_attention_norm);
  unwrap(backend_.ffn({.norm = layer.ffn_norm,
                       .gate = d.ungated_ffn ? nullptr : &layer.gate,
                       .up = &layer.up,
                       .down = &layer.down,
                       .rows = rows,
                       .state = state_,
                       .scratch = scratch_,
                       .activation = d.gelu ? Activation::gelu : Activation::silu,
                       .out = d.post_norms ? branch_ : nullptr}));
  if (d.post_norms) add_branch(layer.post_ffn_norm);
}

void Decoder::add_branch(const Norm& norm) {
  unwrap(backend_.norm({norm, places_.size(), branch_, scratch_}));
  add_scratch();
}

void Decoder::add_scratch() noexcept {
  const std::size_t count = places_.size() * model_.description.hidden;
  for (std::size_t i = 0; i < count; ++i) state_[i] += scratch_[i];
}

/// Once the last layer has their keys and values, the other rows have no more effect.
void Decoder::keep_logit_rows() noexcept {
  const Description& d = model_.description;
  for (std::size_t to = 0; to < logit_rows_.size(); ++to) {
    const std::size_t from = logit_rows_[to];
    const auto move_row = [&](float* rows, std::size_t width) {
      std::memmove(rows + to * width, rows + from * width, width * sizeof(float));
    };
    move_row(state_, d.hidden);
    move_row(queries_, d.heads * d.head_size);
    places_[to] = places_[from];
  }
  places_.resize(logit_rows_.size());
}

}  // namespace drywood
