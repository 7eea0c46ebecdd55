// Qwen2 and 2.5, which add biases to queries, keys and values, and Qwen3, which normalizes queries
// and keys.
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

}  // namespace

constinit const Family qwen2_family{"qwen2", read_qwen2, locate_like_llama};
constinit const Family qwen3_family{"qwen3", read_qwen3, locate_like_llama};

}  // namespace drywood
