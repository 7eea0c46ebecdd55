// Gemma 4's text model. Its full layers have larger heads than its window layers, its last layers
// may share keys and values, and it may have per-layer embeddings or experts.
#include <cmath>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "model/families/common.hpp"

namespace drywood {
namespace {

constexpr ConfigDefaults gemma4_defaults{.family = "gemma4",
                                         .layers = 30,
                                         .hidden = 2304,
                                         .ffn = 9216,
                                         .heads = 8,
                                         .kv_heads = 4,
                                         .head_size = 256,
                                         .vocabulary = 262144,
                                         .context = 131072,
                                         .tied_head = true,
                                         .activation_key = "hidden_activation",
                                         .activation = "gelu_pytorch_tanh"};

/// A config that transformers has saved again lists the heads of the full layers one by one.
void set_gemma4_heads(ModelConfig& model, const JsonField& config, const std::vector<bool>& local) {
  const JsonField listed = config["per_layer_config"];
  for (std::size_t i = 0; i < local.size(); ++i) {
    AttentionSpec& spec = model.layers[i].attention;
    spec.rope = local[i] ? 1 : 0;
    spec.keys_as_values = !local[i] && config["attention_k_eq_v"].boolean_or(false);
    if (local[i] || listed.present()) continue;
    spec.head_size = size_or(config["global_head_dim"], max_hidden, 512);
    if (!spec.keys_as_values) continue;
    spec.kv_heads = size_or(config["num_global_key_value_heads"], max_heads, spec.kv_heads);
  }
  if (!listed) return;
  for (const auto& [key, own] : listed.members()) {
    const std::uint64_t index = parse_unsigned(key).value_or(local.size());
    if (index >= local.size()) own.reject("there is no such layer");
    refuse_unknown_keys(own, Json::Object{{"head_dim", 0}, {"num_key_value_heads", 0}});
    AttentionSpec& spec = model.layers[index].attention;
    spec.head_size = size_or(own["head_dim"], max_hidden, spec.head_size);
    spec.kv_heads = size_or(own["num_key_value_heads"], max_heads, spec.kv_heads);
  }
}

void set_gemma4_ropes(ModelConfig& model, const JsonField& config) {
  const Json usual = parse_json(R"({"sliding_attention":{"rope_theta":1e4},"full_attention":)"
                                R"({"rope_type":"proportional","partial_rotary_factor":0.25}})",
                                "the default RoPE");
  const JsonField both =
      config["rope_parameters"] ? config["rope_parameters"] : JsonField(usual, config.where());
  for (const LayerSpec& layer : model.layers) {
    const bool local = layer.attention.rope == 1;
    const JsonField own = both[local ? "sliding_attention" : "full_attention"];
    if (!own) own.expected("an object");
    Rope& rope = model.ropes[layer.attention.rope];
    const Rope before = std::exchange(
        rope,
        read_rope({config, own, local ? 1e4F : 1e6F, model.context}, layer.attention.head_size));
    if (before.frequencies.empty() || before.frequencies == rope.frequencies) continue;
    config["per_layer_config"].reject("layers of one type differ in their head size");
  }
}

/// Each of the last layers reads the pages of the last earlier layer of its type.
void share_gemma4_kv(ModelConfig& model, const JsonField& config, const std::vector<bool>& local) {
  const JsonField field = config["num_kv_shared_layers"];
  const std::size_t first = local.size() - (field ? field.integer(0, local.size() - 1) : 0);
  for (std::size_t i = first; i < local.size(); ++i) {
    std::size_t after = first;
    while (after > 0 && local[after - 1] != local[i]) --after;
    if (after == 0) field.reject("no earlier layer has the type of a layer that shares");
    model.layers[i].attention.shared_kv = i + 1 - after;
    if (config["use_double_wide_mlp"].boolean_or(false)) model.layers[i].ffn.width *= 2;
  }
}

ModelConfig read_gemma4(const JsonField& config) {
  if (const JsonField both = config["use_bidirectional_attention"]; both.string_or("") == "all") {
    fail(ErrorCode::unsupported, "{}: only causal attention is supported", both.where());
  }
  LayerSpec flags = read_biases(config, false);
  flags.attention.head_norms = flags.attention.value_norm = true;
  flags.residual.post_norm = flags.output_scale = true;
  if (config["enable_moe_block"].boolean_or(false)) {
    flags.experts = {.count = config["num_experts"].integer(1, max_experts),
                     .used = config["top_k_experts"].integer(1, max_experts),
                     .width = config["moe_intermediate_size"].integer(1, max_ffn),
                     .own_norms = true};
  }
  const JsonField input = config["hidden_size_per_layer_input"];
  flags.input.width = input ? input.integer(0, max_hidden) : input.present() ? 0 : 256;
  ModelConfig model = read_shape(config, gemma4_defaults, flags);
  model.embedding_scale = std::sqrt(static_cast<float>(model.hidden));
  model.logit_cap = positive_or(config["final_logit_softcapping"], 0);
  for (LayerSpec& layer : model.layers) {
    layer.attention.scale = 1;
    layer.input.offset = model.layer_embedding_width;
    model.layer_embedding_width += layer.input.width;
  }
  if (model.layer_embedding_width > max_ffn) input.reject("it is too large for so many layers");

  std::vector<bool> local = sliding_layers(config, model, [](std::size_t i) { return i % 6 != 5; });
  local.back() = false;  // transformers overrides the config in this.
  set_gemma4_heads(model, config, local);
  set_gemma4_ropes(model, config);
  share_gemma4_kv(model, config, local);
  set_windows(model, local, read_window(config, 512));
  return model;
}

TensorPlace locate_gemma4(const TensorId& id, const ModelConfig& model) {
  constexpr RoleNames::value_type names[] = {{"layer_embeddings", "embed_tokens_per_layer"},
                                             {"post_attention_norm", "post_attention_layernorm"},
                                             {"ffn_norm", "pre_feedforward_layernorm"},
                                             {"post_ffn_norm", "post_feedforward_layernorm"},
                                             {"router", "router.proj"},
                                             {"router_norm", "router.scale."},
                                             {"expert_scales", "router.per_expert_scale."},
                                             {"experts_norm", "pre_feedforward_layernorm_2"},
                                             {"post_experts_norm", "post_feedforward_layernorm_2"},
                                             {"post_shared_norm", "post_feedforward_layernorm_1"},
                                             {"input_gate", "per_layer_input_gate"},
                                             {"input_out", "per_layer_projection"},
                                             {"post_input_norm", "post_per_layer_input_norm"},
                                             {"output_scale", "layer_scalar."}};
  if (id.layer && id.part) return locate_expert(id, model, "experts");
  if (id.role == "input_norm") return place_in_model({}, "per_layer_projection_norm.weight");
  TensorPlace place = id.role == "input_projection"
                          ? place_in_model({}, "per_layer_model_projection.weight")
                          : locate_in_model(id, names);
  fuse_layer_inputs(place, id, model);
  return place;
}

}  // namespace

constinit const Family gemma4_family{"gemma4_text", read_gemma4, locate_gemma4, "gemma4"};

}  // namespace drywood
