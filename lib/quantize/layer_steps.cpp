#include "quantize/layer_steps.hpp"

#include <algorithm>

#include "codec/kv_block.hpp"
#include "model/rope.hpp"

namespace drywood {

const Norm& norm_of(const LayerWeights& layer, Half half) {
  return half == Half::attention ? layer.attention_norm : layer.ffn_norm;
}

const Matrix& writer_of(const LayerWeights& layer, Half half) {
  return half == Half::attention ? layer.output : layer.down;
}

LayerSteps::LayerSteps(const Description& description, std::size_t length,
                       std::shared_ptr<Executor> executor)
    : description_(description),
      length_(length),
      executor_(std::move(executor)),
      backend_(unwrap(make_backend({.executor = executor_}))),
      queries_(length, description.heads * description.head_size),
      keys_(length, description.kv_heads * description.head_size),
      values_(length, keys_.columns),
      up_(length, description.ffn),
      normed_(length, description.hidden),
      mixed_(length, std::max(queries_.columns, up_.columns)),
      branch_(length, description.hidden) {
  const Description& d = description;
  unwrap(backend_->reserve({length, std::max(d.hidden, mixed_.columns)}));
  for (std::size_t i = 0; i < turns_.size(); ++i) {
    const Rope& rope = d.ropes[i];
    turns_[i] = Grid(length, 2 * rope.frequencies.size());
    for (std::size_t p = 0; p < length; ++p) {
      rope_turns(rope.frequencies, rope.scale, p, turns_[i][p]);
    }
  }
  const std::size_t page_bytes = d.kv_heads * codec::KvBlock{KvType::f16, d.head_size}.bytes();
  pages_ = Buffer(ceil_div(length, codec::block_size) * page_bytes);
  for (std::size_t at = 0; at < pages_.size(); at += page_bytes) {
    page_list_.push_back(pages_.data() + at);
  }
  for (std::size_t p = 0; p < length; ++p) places_.push_back({page_list_.data(), p});
}

void LayerSteps::norm(const Norm& norm, const float* in, float* out) {
  unwrap(backend_->norm({norm, length_, in, out}));
}

void LayerSteps::linear(const Matrix& matrix, const float* in, float* out) {
  if (matrix.format != WeightFormat::f32) {
    return unwrap(backend_->linear({&matrix, length_, in, out}));
  }
  for (std::size_t r = 0; matrix.bias != nullptr && r < length_; ++r) {
    std::copy_n(matrix.bias, matrix.rows, out + r * matrix.rows);
  }
  const auto* weights = reinterpret_cast<const float*>(matrix.data);
  multiply_dense({.left = {in, length_, matrix.columns, matrix.columns},
                  .right = transpose({weights, matrix.rows, matrix.columns, matrix.columns}),
                  .out = out,
                  .out_stride = matrix.rows,
                  .accumulate = matrix.bias != nullptr},
                 *executor_);
}

void LayerSteps::attend(const LayerWeights& layer, std::size_t index, const float* normed,
                        float* out) {
  const Description& d = description_;
  const Grid& turns = turns_[d.layer_ropes[index]];
  const auto project = [&](const Matrix& matrix, const Norm& norm, Grid& result) {
    const std::size_t heads = matrix.rows / d.head_size;
    linear(matrix, normed, result[0]);
    if (d.head_norms) unwrap(backend_->norm({norm, length_ * heads, result[0], result[0]}));
    unwrap(backend_->rope({length_, heads, d.head_size, turns.columns / 2, turns[0], result[0]}));
  };
  project(layer.query, layer.query_norm, queries_);
  project(layer.key, layer.key_norm, keys_);
  linear(layer.value, normed, values_[0]);
  const KvLayer cache{.type = KvType::f16,
                      .heads = d.kv_heads,
                      .head_size = d.head_size,
                      .page_tokens = codec::block_size,
                      .head_bytes = codec::KvBlock{KvType::f16, d.head_size}.bytes(),
                      .rows = places_,
                      .window = d.windows[index]};
  unwrap(backend_->kv_write({cache, keys_[0], values_[0]}));
  const float scale = d.attention_scale / static_cast<float>(d.scale_by_layer ? index + 1 : 1);
  unwrap(backend_->attention({cache, d.heads, scale, queries_[0], out}));
}

void LayerSteps::mix(const LayerWeights& layer, std::size_t index, Half half, const float* normed,
                     float* out) {
  if (half == Half::attention) return attend(layer, index, normed, out);
  const bool gated = !description_.ungated_ffn;
  linear(gated ? layer.gate : layer.up, normed, out);
  if (gated) linear(layer.up, normed, up_[0]);
  unwrap(backend_->gate({length_ * layer.up.rows, out, gated ? up_[0] : nullptr,
                         description_.gelu ? Activation::gelu : Activation::silu}));
}

void LayerSteps::join(const LayerWeights& layer, Half half, const float* branch, float* state) {
  if (description_.post_norms) {
    norm(half == Half::ffn ? layer.post_ffn_norm : layer.post_attention_norm, branch, normed_[0]);
    branch = normed_[0];
  }
  for (std::size_t i = 0; i < normed_.values.size(); ++i) state[i] += branch[i];
}

void LayerSteps::run_layer(const LayerWeights& layer, std::size_t index, float* state) {
  for (const Half half : {Half::attention, Half::ffn}) {
    norm(norm_of(layer, half), state, normed_[0]);
    mix(layer, index, half, normed_[0], mixed_[0]);
    linear(writer_of(layer, half), mixed_[0], branch_[0]);
    join(layer, half, branch_[0], state);
  }
}

}  // namespace drywood
