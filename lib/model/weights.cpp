#include "model/weights.hpp"

#include "base/error.hpp"

namespace drywood {

std::string TensorId::name() const {
  return format_text("{}{}{}", layer ? format_text("layers.{}.", *layer) : "", role,
                     bias ? ".bias" : "");
}

std::optional<Sublayer> sublayer_fed_by(std::string_view role) noexcept {
  for (const MatrixRole& input : input_roles) {
    if (input.name == role) return input.sublayer;
  }
  return std::nullopt;
}

Weights load_weights(const ModelConfig& config, WeightSource& source) {
  std::optional<std::size_t> layer;
  const auto norm = [&](std::string_view role, std::size_t size) {
    Norm result{source.vector({layer, role}, size), config.norm_epsilon};
    if (config.layer_norm) result.bias = source.vector({layer, role, true}, size).data();
    return result;
  };
  const auto matrix = [&](std::string_view role, std::size_t rows, std::size_t columns, bool bias) {
    Matrix result = source.matrix({layer, role}, rows, columns);
    if (bias) result.bias = source.vector({layer, role, true}, rows).data();
    return result;
  };
  const std::size_t hidden = config.hidden;

  Weights weights;
  weights.embedding = matrix("embedding", config.vocabulary, hidden, false);
  if (config.learned_positions)
    weights.positions = matrix("positions", config.context, hidden, false);
  for (const auto& [attention, ffn, residual] : config.layers) {
    layer = weights.layers.size();
    LayerWeights& w = weights.layers.emplace_back();
    w.attention_norm = norm("attention_norm", hidden);
    w.query = matrix("query", attention.query_width(), hidden, attention.qkv_bias);
    w.key = matrix("key", attention.kv_width(), hidden, attention.qkv_bias);
    w.value = matrix("value", attention.kv_width(), hidden, attention.qkv_bias);
    if (attention.head_norms) w.query_norm = norm("query_norm", attention.head_size);
    if (attention.head_norms) w.key_norm = norm("key_norm", attention.head_size);
    w.output = matrix("output", hidden, attention.query_width(), attention.output_bias);
    if (residual.post_norm) w.post_attention_norm = norm("post_attention_norm", hidden);
    w.ffn_norm = norm("ffn_norm", hidden);
    if (ffn.gated) w.gate = matrix("gate", ffn.width, hidden, ffn.bias);
    w.up = matrix("up", ffn.width, hidden, ffn.bias);
    w.down = matrix("down", hidden, ffn.width, ffn.bias);
    if (residual.post_norm) w.post_ffn_norm = norm("post_ffn_norm", hidden);
  }
  layer.reset();
  weights.final_norm = norm("final_norm", hidden);
  weights.head =
      config.tied_head ? weights.embedding : matrix("head", config.vocabulary, hidden, false);
  return weights;
}

}  // namespace drywood
