// Qwen2 and 2.5, which add biases to queries, keys and values, and Qwen3, which norms the first
// two.
#include "model/families/common.hpp"

namespace drywood {
namespace {

Description describe_qwen(const JsonField& config, const char* family, std::size_t head_size) {
  Description d = describe_shape(
      config, {.family = family, .kv_heads = 32, .head_size = head_size, .context = 32768});
  set_rope(d, plain_rope(config, d));
  const JsonField full = config["max_window_layers"];
  const auto slides = [&](std::size_t i) { return i >= (full ? full.integer(0, max_layers) : 28); };
  set_windows(d, sliding_layers(config, d, slides),
              config["use_sliding_window"].boolean_or(false) ? read_window(config, 4096) : 0);
  return d;
}

Description describe_qwen2(const JsonField& config) {
  Description d = describe_qwen(config, "qwen2", 0);
  d.qkv_bias = true;
  // A few channels of the key's bias are so large that one int8 scale would drown the others.
  d.kv_type = KvType::f16;
  return d;
}

Description describe_qwen3(const JsonField& config) {
  Description d = describe_qwen(config, "qwen3", 128);
  d.qkv_bias = d.output_bias = config["attention_bias"].boolean_or(false);
  d.head_norms = true;
  return d;
}

}  // namespace

constinit const Family qwen2_family{"qwen2", describe_qwen2, locate_like_llama};
constinit const Family qwen3_family{"qwen3", describe_qwen3, locate_like_llama};

}  // namespace drywood
