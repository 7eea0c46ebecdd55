#include "model/decoder.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/checked.hpp"
#include "model/rope.hpp"

namespace drywood {

Decoder::Decoder(const ModelImpl& model, Backend& backend, std::size_t max_rows)
    : model_(model), backend_(backend), max_rows_(max_rows) {
  const Description& d = model.description;
  const std::size_t queries = d.heads * d.head_size;
  backend_bytes_ = unwrap(backend.reserve({max_rows, std::max({d.hidden, d.ffn, queries})}));
  tokens_.reserve(max_rows);
  places_.reserve(max_rows);
  logit_rows_.reserve(max_rows);

  const std::pair<float**, std::size_t> widths[] = {
      {&state_, d.hidden},
      {&turns_, 2 * d.rope_frequencies.size()},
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
  places_.clear();
  logit_rows_.clear();
}

void Decoder::add(Token token, const KvRow& place, bool needs_logits) {
  const std::vector<float>& frequencies = model_.description.rope_frequencies;
  rope_turns(frequencies, place.position, turns_ + tokens_.size() * 2 * frequencies.size());
  if (needs_logits) logit_rows_.push_back(tokens_.size());
  tokens_.push_back(token);
  places_.push_back(place);
}

float* Decoder::run(const codec::KvBlock& block, float* logits) {
  if (tokens_.empty()) return logits;
  const Weights& weights = model_.weights;
  unwrap(backend_.embed({&weights.embedding, tokens_, state_}));
  for (std::size_t i = 0; i < weights.layers.size(); ++i) run_layer(i, block);
  const std::size_t rows = logit_rows_.size();
  if (rows > 0) {
    unwrap(backend_.logits({weights.final_norm, &weights.head, rows, state_, logits, scratch_}));
  }
  clear();
  return logits + rows * weights.head.rows;
}

void Decoder::run_layer(std::size_t index, const codec::KvBlock& block) {
  const Description& d = model_.description;
  const LayerWeights& layer = model_.weights.layers[index];
  KvLayer cache{.type = block.type,
                .heads = d.kv_heads,
                .head_size = d.head_size,
                .page_tokens = codec::block_size,
                .offset = index * d.kv_heads * block.bytes(),
                .head_bytes = block.bytes(),
                .rows = places_,
                .window = d.windows[index]};
  unwrap(backend_.qkv({layer.attention_norm, &layer.query, &layer.key, &layer.value,
                       d.rope_frequencies.size(), turns_, cache, state_, queries_, scratch_}));
  if (index + 1 == d.layers) {
    keep_logit_rows();
    if (places_.empty()) return;
    cache.rows = places_;
  }
  const std::size_t rows = places_.size();
  const float scale = 1 / std::sqrt(static_cast<float>(d.head_size));
  unwrap(backend_.attention({cache, d.heads, scale, queries_, attended_}));
  unwrap(backend_.linear({&layer.output, rows, attended_, state_, true}));
  unwrap(
      backend_.ffn({layer.ffn_norm, &layer.gate, &layer.up, &layer.down, rows, state_, scratch_}));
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
