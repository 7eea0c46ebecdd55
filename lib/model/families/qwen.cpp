// Qwen2 and 2.5, which add biases to queries, keys and values, and Qwen3, which normalizes queries
// and keys and may have experts.
#include "model/families/common.hpp"

namespace drywood {
namespace {

ModelConfig read_qwen(const JsonField& config, const char* family, std::size_t head_size,
                      const LayerSpec& flags) {
  ModelConfig model = read_shape(
      config, {.family = family, .kv_heads = 32, .head_size = head_size, .context = 32768}, flags);
  set_rope(model, plain_rope(config, model));
  const JsonField full = config["max_window_layers"];
  const auto slides = [&](std::size_t i) { return i >= (full ? full.integer(0, max_layers) : 28); };
  set_windows(model, sliding_layers(config, model, slides),
              config["use_sliding_window"].boolean_or(false) ? read_window(config, 4096) : 0);
  return model;
}

ModelConfig read_qwen2(const JsonField& config) {
  ModelConfig model = read_qwen(config, "qwen2", 0, {.attention = {.qkv_bias = true}});
  // A few channels of the key's bias are so large that, under one int8 scale for the head, the
  // other channels would round to zero.
  model.kv_type = KvType::f16;
  return model;
}

ModelConfig read_qwen3(const JsonField& config) {
  LayerSpec flags = read_biases(config, false);
  flags.attention.head_norms = true;
  return read_qwen(config, "qwen3", 128, flags);
}

ModelConfig read_qwen3_moe(const JsonField& config) {
  LayerSpec flags = read_biases(config, false);
  flags.attention.head_norms = true;
  ModelConfig model = read_shape(
      config, {.family = "qwen3_moe", .ffn = 6144, .kv_heads = 4, .context = 32768}, flags);
  set_rope(model, plain_rope(config, model));
  set_windows(model, std::vector<bool>(model.layers.size(), true),
              config["use_sliding_window"].boolean_or(false) ? read_window(config, 4096) : 0);
  const ExpertsSpec experts =
      read_experts(config, {.count = 128,
                            .used = 8,
                            .width = 768,
                            .unnormalized = !config["norm_topk_prob"].boolean_or(false)});
  const std::size_t step = size_or(config["decoder_sparse_step"], max_layers, 1);
  for (std::size_t i = step - 1; i < model.layers.size(); i += step) {
    model.layers[i].experts = experts;
  }
  if (const JsonField dense = config["mlp_only_layers"]) {
    for (const JsonField& index : dense.items()) {
      model.layers[index.integer(0, model.layers.size() - 1)].experts = {};
    }
  }
  for (LayerSpec& layer : model.layers) {
    if (layer.experts.count != 0) layer.ffn.width = 0;
  }
  return model;
}

TensorPlace locate_qwen3_moe(const TensorId& id, const ModelConfig& model) {
  return id.part ? locate_expert(id, model, "mlp.experts") : locate_like_llama(id, model);
}

}  // namespace

constinit const Family qwen2_family{"qwen2", read_qwen2, locate_like_llama};
constinit const Family qwen3_family{"qwen3", read_qwen3, locate_like_llama};
constinit const Family qwen3_moe_family{"qwen3_moe", read_qwen3_moe, locate_qwen3_moe};

}  // namespace drywood
