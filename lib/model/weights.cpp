#include "model/weights.hpp"

#include "base/error.hpp"

namespace drywood {

std::string TensorId::name() const {
  return format_text("{}{}{}", layer ? format_text("layers.{}.", *layer) : "", role,
                     bias ? ".bias" : "");
}

Weights load_weights(const Description& d, WeightSource& source) {
  std::optional<std::size_t> layer;
  const auto norm = [&](std::string_view role, std::size_t size) {
    Norm result{source.vector({layer, role}, size), d.norm_epsilon};
    if (d.layer_norm) result.bias = source.vector({layer, role, true}, size).data();
    return result;
  };
  const auto matrix = [&](std::string_view role, std::size_t rows, std::size_t columns, bool bias) {
    Matrix result = source.matrix({layer, role}, rows, columns);
    if (bias) result.bias = source.vector({layer, role, true}, rows).data();
    return result;
  };
  const std::size_t queries = d.heads * d.head_size;
  const std::size_t keys = d.kv_heads * d.head_size;

  Weights weights;
  weights.embedding = matrix("embedding", d.vocabulary, d.hidden, false);
  if (d.learned_positions) weights.positions = matrix("positions", d.context, d.hidden, false);
  for (std::size_t i = 0; i < d.layers; ++i) {
    layer = i;
    LayerWeights& w = weights.layers.emplace_back();
    w.attention_norm = norm("attention_norm", d.hidden);
    w.query = matrix("query", queries, d.hidden, d.qkv_bias);
    w.key = matrix("key", keys, d.hidden, d.qkv_bias);
    w.value = matrix("value", keys, d.hidden, d.qkv_bias);
    if (d.head_norms) w.query_norm = norm("query_norm", d.head_size);
    if (d.head_norms) w.key_norm = norm("key_norm", d.head_size);
    w.output = matrix("output", d.hidden, queries, d.output_bias);
    if (d.post_norms) w.post_attention_norm = norm("post_attention_norm", d.hidden);
    w.ffn_norm = norm("ffn_norm", d.hidden);
    if (!d.ungated_ffn) w.gate = matrix("gate", d.ffn, d.hidden, d.ffn_bias);
    w.up = matrix("up", d.ffn, d.hidden, d.ffn_bias);
    w.down = matrix("down", d.hidden, d.ffn, d.ffn_bias);
    if (d.post_norms) w.post_ffn_norm = norm("post_ffn_norm", d.hidden);
  }
  layer.reset();
  weights.final_norm = norm("final_norm", d.hidden);
  weights.head = d.tied_head ? weights.embedding : matrix("head", d.vocabulary, d.hidden, false);
  return weights;
}

}  // namespace drywood
