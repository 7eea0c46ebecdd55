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
void set_gemma3_ropes(Description& d, const JsonField& config) {
  const JsonField both = config["rope_parameters"];
  const JsonField global = both["full_attention"];
  const JsonField local = both["sliding_attention"];
  if (both && !both.object().empty() && !global && !local) {
    both.expected("the members full_attention and sliding_attention");
  }
  const float theta = positive_or(global["rope_theta"], positive_or(config["rope_theta"], 1e6F));
  d.ropes[1] = read_rope(
      {config, local, positive_or(config["rope_local_base_freq"], 1e4F), d.context}, d.head_size);
  set_rope(d, {config, rope_parameters(config, global), theta, d.context});
}

Description describe_gemma3_text(const JsonField& config) {
  if (const JsonField cap = config["attn_logit_softcapping"]) {
    fail(ErrorCode::unsupported, "{}: capping attention scores is not supported", cap.where());
  }
  if (const JsonField both = config["use_bidirectional_attention"]; both.boolean_or(false)) {
    fail(ErrorCode::unsupported, "{}: only causal attention is supported", both.where());
  }
  Description d = describe_shape(config, gemma3_defaults);
  set_gemma3_ropes(d, config);
  d.attention_scale = 1 / std::sqrt(positive_or(config["query_pre_attn_scalar"], 256));
  d.embedding_scale = std::sqrt(static_cast<float>(d.hidden));
  d.logit_cap = positive_or(config["final_logit_softcapping"], 0);
  d.qkv_bias = d.output_bias = config["attention_bias"].boolean_or(false);
  d.head_norms = d.post_norms = true;

  const std::size_t period = size_or(config["sliding_window_pattern"], max_layers,
                                     size_or(config["_sliding_window_pattern"], max_layers, 6));
  const std::vector<bool> local =
      sliding_layers(config, d, [&](std::size_t i) { return (i + 1) % period != 0; });
  d.layer_ropes.assign(local.begin(), local.end());
  set_windows(d, local, read_window(config, 4096));
  return d;
}

Description describe_gemma3(const JsonField& config) {
  const JsonField text = config["text_config"];
  if (!text) text.expected("an object");
  Description d = describe_gemma3_text(text);
  d.tied_head = config["tie_word_embeddings"].boolean_or(d.tied_head);
  return d;
}

TensorPlace locate_gemma3_text(const TensorId& id, const Description& /*d*/) {
  constexpr RoleNames::value_type names[] = {{"post_attention_norm", "post_attention_layernorm"},
                                             {"ffn_norm", "pre_feedforward_layernorm"},
                                             {"post_ffn_norm", "post_feedforward_layernorm"}};
  return locate_in_model(id, names);
}

TensorPlace locate_gemma3(const TensorId& id, const Description& d) {
  const std::vector<std::string> alone = locate_gemma3_text(id, d).names;
  return {
      {"language_model." + alone.front(), "model.language_model." + alone.back(), alone.front()}};
}

}  // namespace

constinit const Family gemma3_text_family{"gemma3_text", describe_gemma3_text, locate_gemma3_text,
                                          true};
constinit const Family gemma3_family{"gemma3", describe_gemma3, locate_gemma3, true};

}  // namespace drywood
