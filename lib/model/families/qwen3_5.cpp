// The text model of Qwen3.5: gated delta layers between gated attention layers, with a dense
// feed-forward network or with experts. For text, its multimodal RoPE is a plain one.
#include "base/error.hpp"
#include "model/families/common.hpp"

namespace drywood {
namespace {

ModelConfig read_qwen3_5_layers(const JsonField& config, const ConfigDefaults& defaults) {
  LayerSpec flags = read_biases(config, false);
  flags.attention.head_norms = flags.attention.output_gate = true;
  ModelConfig model = read_shape(config, defaults, flags);
  if (model.layers[0].ffn.activation != Activation::silu) {
    fail(ErrorCode::unsupported, "{}: gated delta layers need silu", config["hidden_act"].where());
  }
  RopeConfig rope = plain_rope(config, model);
  rope.rotated_share = 0.25;
  set_rope(model, rope);
  const std::size_t period = size_or(config["full_attention_interval"], max_layers, 4);
  const std::vector<bool> linear =
      marked_layers(config, model, {"linear_attention"}, {"full_attention"},
                    [&](std::size_t i) { return (i + 1) % period != 0; });
  for (std::size_t i = 0; i < linear.size(); ++i) {
    if (!linear[i]) continue;
    model.layers[i].mixer = Mixer::gated_delta;
    model.layers[i].attention.output_gate = false;
    model.layers[i].recurrent = {
        .taps = size_or(config["linear_conv_kernel_dim"], max_hidden, 4),
        .key_heads = size_or(config["linear_num_key_heads"], max_heads, 16),
        .key_size = size_or(config["linear_key_head_dim"], max_hidden, 128),
        .value_heads = size_or(config["linear_num_value_heads"], max_heads, 32),
        .value_size = size_or(config["linear_value_head_dim"], max_hidden, 128)};
  }
  return model;
}

ModelConfig read_qwen3_5(const JsonField& config) {
  return read_qwen3_5_layers(
      config, {.family = "qwen3_5", .kv_heads = 4, .head_size = 256, .context = 32768});
}

ModelConfig read_qwen3_5_moe(const JsonField& config) {
  ModelConfig model = read_qwen3_5_layers(config, {.family = "qwen3_5_moe",
                                                   .ffn = 512,
                                                   .kv_heads = 2,
                                                   .head_size = 256,
                                                   .context = 32768,
                                                   .ffn_key = "shared_expert_intermediate_size"});
  for (LayerSpec& layer : model.layers) {
    layer.experts =
        read_experts(config, {.count = 256, .used = 8, .width = 512, .shared_gate = true});
  }
  return model;
}

TensorPlace locate_qwen3_5(const TensorId& id, const ModelConfig& model) {
  constexpr RoleNames::value_type delta[] = {
      {"mixer_in", "linear_attn.in_proj_qkv"}, {"mixer_gate", "linear_attn.in_proj_z"},
      {"step", "linear_attn.in_proj_a"},       {"strength", "linear_attn.in_proj_b"},
      {"convolution", "linear_attn.conv1d"},   {"step_bias", "linear_attn.dt_bias."},
      {"decay_rate", "linear_attn.A_log."},    {"mixer_norm", "linear_attn.norm"},
      {"output", "linear_attn.out_proj"}};
  constexpr RoleNames::value_type others[] = {{"mixer_gate", "self_attn.q_proj"},
                                              {"shared_gate", "mlp.shared_expert_gate"},
                                              {"gate", "mlp.shared_expert.gate_proj"},
                                              {"up", "mlp.shared_expert.up_proj"},
                                              {"down", "mlp.shared_expert.down_proj"}};
  const LayerSpec& layer = model.layers[id.layer.value_or(0)];
  if (id.part) return locate_expert(id, model, "mlp.experts");
  if (layer.is_recurrent() && belongs_to_mixer(id.role)) return locate_in_model(id, delta);
  TensorPlace place = locate_in_model(
      id, RoleNames(others).first(layer.experts.count != 0 ? std::size(others) : 1));
  fuse_query_gate(place, id, layer.attention);
  add_one_to_gains(place, id);
  return place;
}

}  // namespace

constinit const Family qwen3_5_family{"qwen3_5_text", read_qwen3_5, locate_qwen3_5, "qwen3_5"};
constinit const Family qwen3_5_moe_family{"qwen3_5_moe_text", read_qwen3_5_moe, locate_qwen3_5,
                                          "qwen3_5_moe"};

}  // namespace drywood
