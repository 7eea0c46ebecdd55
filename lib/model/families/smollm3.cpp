// SmolLM3: Llama with some layers that have no RoPE.
#include "model/families/common.hpp"

namespace drywood {
namespace {

ModelConfig read_smollm3(const JsonField& config) {
  ModelConfig model =
      read_shape(config, {.family = "smollm3", .kv_heads = 4, .context = 32768, .tied_head = true},
                 read_biases(config, true));
  set_rope(model, plain_rope(config, model, 2e6F));

  // The second RoPE stays empty. Despite its name, the list has 1 for a layer that does use RoPE.
  std::vector<LayerSpec>& layers = model.layers;
  if (const JsonField list = config["no_rope_layers"]) {
    const std::vector<JsonField> uses = counted_items(list, layers.size());
    for (std::size_t i = 0; i < uses.size(); ++i)
      layers[i].attention.rope = 1 - uses[i].integer(0, 1);
  } else {
    const std::size_t every = size_or(config["no_rope_layer_interval"], max_layers, 4);
    for (std::size_t i = every - 1; i < layers.size(); i += every) layers[i].attention.rope = 1;
  }
  const auto slides = [&](std::size_t i) { return layers[i].attention.rope == 1; };
  set_windows(model, sliding_layers(config, model, slides),
              config["use_sliding_window"].boolean_or(false) ? read_window(config, 0) : 0);
  return model;
}

}  // namespace

constinit const Family smollm3_family{"smollm3", read_smollm3, locate_like_llama};

}  // namespace drywood
