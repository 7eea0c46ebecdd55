// Gemma 3's text model, alone or inside the wrapper that also reads images.
#include <cmath>

#include "base/error.hpp"
#include "model/families/common.hpp"

namespace drywood {
namespace {

// The wrapper's config lists only the values that differ from these.
constexpr ConfigDefaults gemma3_defaults{.family = "gemma3",
                                         .layers = 26,
                                         .hidden = 2304,
                                         .ffn = 9216,
                                         .heads = 8,
                                         .kv_heads = 4,
                                         .head_size = 256,
                                         .vocabulary = 262208,
                                         .context = 131072,
                                         .tied_head = true,
                                         .activation_key = "hidden_activation",
                                         .activation = "gelu_pytorch_tanh"};

/// Global layers get the first RoPE, which alone is scaled, and local layers the second.
void set_gemma3_ropes(ModelConfig& model, const JsonField& config) {
  const JsonField both = config["rope_parameters"];
  const JsonField global = both["full_attention"];
  const JsonField local = both["sliding_attention"];
  if (both && !both.object().empty() && !global && !local) {
    both.expected("the members full_attention and sliding_attention");
  }
  const float theta = positive_or(global["rope_theta"], positive_or(config["rope_theta"], 1e6F));
  model.ropes[1] =
      read_rope({config, local, positive_or(config["rope_local_base_freq"], 1e4F), model.context},
                model.layers[0].attention.head_size);
  set_rope(model, {config, rope_parameters(config, global), theta, model.context});
}

ModelConfig read_gemma3(const JsonField& config) {
  if (const JsonField cap = config["attn_logit_softcapping"]) {
    fail(ErrorCode::unsupported, "{}: capping attention scores is not supported", cap.where());
  }
  const bool bidirectional = config["use_bidirectional_attention"].boolean_or(false);
  ModelConfig model = read_shape(config, gemma3_defaults, read_biases(config, false));
  set_gemma3_ropes(model, config);
  model.embedding_scale = std::sqrt(static_cast<float>(model.hidden));
  model.logit_cap = positive_or(config["final_logit_softcapping"], 0);

  const std::size_t period = size_or(config["sliding_window_pattern"], max_layers,
                                     size_or(config["_sliding_window_pattern"], max_layers, 6));
  const std::vector<bool> local =
      sliding_layers(config, model, [&](std::size_t i) { return (i + 1) % period != 0; });
  for (std::size_t i = 0; i < local.size(); ++i) {
    LayerSpec& layer = model.layers[i];
    layer.attention.rope = local[i] ? 1 : 0;
    layer.attention.scale = 1 / std::sqrt(positive_or(config["query_pre_attn_scalar"], 256));
    layer.attention.head_norms = layer.residual.post_norm = true;
    layer.attention.bidirectional = bidirectional;
  }
  std::size_t window = read_window(config, 4096);
  // EmbeddingGemma sees half its window on each side. Some releases of transformers save the config
  // with this sum already made, as 257 for 512, which an odd number gives away.
  const bool halved = window % 2 == 1 && config["transformers_version"];
  if (bidirectional && window != 0 && !halved) window = window / 2 + 1;
  set_windows(model, local, window);
  return model;
}

TensorPlace locate_gemma3(const TensorId& id, const ModelConfig& /*model*/) {
  constexpr RoleNames::value_type names[] = {{"post_attention_norm", "post_attention_layernorm"},
                                             {"ffn_norm", "pre_feedforward_layernorm"},
                                             {"post_ffn_norm", "post_feedforward_layernorm"}};
  TensorPlace place = locate_in_model(id, names);
  add_one_to_gains(place, id);
  return place;
}

}  // namespace

constinit const Family gemma3_family{"gemma3_text", read_gemma3, locate_gemma3, "gemma3"};

}  // namespace drywood
