// Mistral 7B and Nemo: Llama with an optional window. Ministral 3 also sharpens its attention past
// the context that it was trained with.
#include "model/families/common.hpp"

namespace drywood {
namespace {

ModelConfig read_mistral(const JsonField& config) {
  ModelConfig model = read_shape(config, {.family = "mistral", .kv_heads = 8, .context = 131072});
  set_rope(model, plain_rope(config, model));
  set_windows(model, sliding_layers(config, model, [](std::size_t) { return true; }),
              read_window(config, 4096));
  return model;
}

ModelConfig read_ministral3(const JsonField& config) {
  ModelConfig model = read_shape(config, {.family = "ministral3",
                                          .kv_heads = 8,
                                          .head_size = 128,
                                          .context = 262144,
                                          .norm_epsilon = 1e-5F});
  const RopeConfig rope = plain_rope(config, model, 1e6F);
  if (!rope.parameters) rope.parameters.expected("an object");
  set_rope(model, rope);
  set_windows(model, std::vector<bool>(model.layers.size(), true), read_window(config, 0));
  const JsonField growth = rope.parameters["llama_4_scaling_beta"];
  if (growth.number_or(0) == 0) return model;
  for (LayerSpec& layer : model.layers) {
    layer.attention.query_growth = positive_float(growth);
    layer.attention.query_period =
        rope.parameters["original_max_position_embeddings"].integer(1, max_context);
  }
  return model;
}

}  // namespace

constinit const Family mistral_family{"mistral", read_mistral, locate_like_llama, "mistral3"};
constinit const Family ministral3_family{"ministral3", read_ministral3, locate_like_llama,
                                         "mistral3"};

}  // namespace drywood
