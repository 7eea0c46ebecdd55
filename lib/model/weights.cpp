#include "model/weights.hpp"

#include "base/error.hpp"

namespace drywood {

std::string TensorId::name() const {
  return format_text("{}{}{}", layer ? format_text("layers.{}.", *layer) : "", role,
                     bias ? ".bias" : "");
}

Weights load_weights(const Description& d, WeightSource& source) {
  std::optional<std::size_t> layer;
  const auto norm = [&](std::string_view role) {
    return Norm{source.vector({layer, role}, d.hidden), d.norm_epsilon};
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
  for (std::size_t i = 0; i < d.layers; ++i) {
    layer = i;
    weights.layers.push_back({.attention_norm = norm("attention_norm"),
                              .query = matrix("query", queries, d.hidden, d.attention_bias),
                              .key = matrix("key", keys, d.hidden, d.attention_bias),
                              .value = matrix("value", keys, d.hidden, d.attention_bias),
                              .output = matrix("output", d.hidden, queries, d.attention_bias),
                              .ffn_norm = norm("ffn_norm"),
                              .gate = matrix("gate", d.ffn, d.hidden, d.ffn_bias),
                              .up = matrix("up", d.ffn, d.hidden, d.ffn_bias),
                              .down = matrix("down", d.hidden, d.ffn, d.ffn_bias)});
  }
  layer.reset();
  weights.final_norm = norm("final_norm");
  weights.head = d.tied_head ? weights.embedding : matrix("head", d.vocabulary, d.hidden, false);
  return weights;
}

}  // namespace drywood
