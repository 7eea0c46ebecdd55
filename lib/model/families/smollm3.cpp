// SmolLM3: Llama with some layers that have no RoPE.
#include "model/families/common.hpp"

namespace drywood {
namespace {

Description describe_smollm3(const JsonField& config) {
  Description d = describe_shape(
      config, {.family = "smollm3", .kv_heads = 4, .context = 32768, .tied_head = true});
  set_rope(d, plain_rope(config, d, 2e6F));
  d.qkv_bias = d.output_bias = config["attention_bias"].boolean_or(false);
  d.ffn_bias = config["mlp_bias"].boolean_or(false);

  // The second RoPE stays empty. Despite its name, the list has 1 for a layer that does use RoPE.
  if (const JsonField list = config["no_rope_layers"]) {
    const std::vector<JsonField> uses = counted_items(list, d.layers);
    for (std::size_t i = 0; i < d.layers; ++i) d.layer_ropes[i] = 1 - uses[i].integer(0, 1);
  } else {
    const std::size_t interval = size_or(config["no_rope_layer_interval"], max_layers, 4);
    for (std::size_t i = interval - 1; i < d.layers; i += interval) d.layer_ropes[i] = 1;
  }
  set_windows(d, sliding_layers(config, d, [&](std::size_t i) { return d.layer_ropes[i] == 1; }),
              config["use_sliding_window"].boolean_or(false) ? read_window(config, 0) : 0);
  return d;
}

}  // namespace

constinit const Family smollm3_family{"smollm3", describe_smollm3, locate_like_llama};

}  // namespace drywood
