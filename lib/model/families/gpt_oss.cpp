// OpenAI's gpt-oss: experts with a clamped activation, attention sinks, and biases everywhere.
#include "base/error.hpp"
#include "codec/constants.hpp"
#include "model/families/common.hpp"

namespace drywood {
namespace {

ModelConfig read_gpt_oss(const JsonField& config) {
  for (const auto& [key, value] : {std::pair{"swiglu_limit", codec::clamped_silu_limit},
                                   std::pair{"swiglu_alpha", codec::clamped_silu_slope}}) {
    if (positive_or(config[key], value) == value) continue;
    fail(ErrorCode::unsupported, "{}: only {} is supported", config[key].where(), value);
  }
  const bool bias = config["attention_bias"].boolean_or(true);
  ModelConfig model = read_shape(
      config,
      {.family = "gpt_oss",
       .kv_heads = 8,
       .head_size = 64,
       .context = 131072,
       .norm_epsilon = 1e-5F},
      {.attention = {.qkv_bias = bias, .output_bias = bias, .sinks = true}, .ffn = {.bias = true}});
  for (LayerSpec& layer : model.layers) {
    layer.ffn.activation = Activation::clamped_silu;
    layer.experts = read_experts(
        config,
        {.count = 128, .used = 4, .width = std::exchange(layer.ffn.width, 0), .router_bias = true});
  }
  const Json usual = parse_json(R"({"rope_type":"yarn","factor":32,"truncate":false,)"
                                R"("original_max_position_embeddings":4096})",
                                "the default RoPE");
  RopeConfig rope = plain_rope(config, model, 150000);
  if (!rope.parameters) rope.parameters = JsonField(usual, config.where());
  set_rope(model, rope);
  set_windows(model, sliding_layers(config, model, [](std::size_t i) { return i % 2 == 0; }),
              read_window(config, 128));
  // As in Qwen2, a few large channels of the keys' bias could round the others to zero in int8.
  model.kv_type = KvType::f16;
  return model;
}

/// The experts' gate and up projections alternate row by row.
TensorPlace locate_gpt_oss(const TensorId& id, const ModelConfig& model) {
  constexpr RoleNames::value_type names[] = {{"sinks", "self_attn.sinks."},
                                             {"router", "mlp.router"}};
  if (!id.part) return locate_in_model(id, names);
  TensorPlace place = locate_expert(id, model, "mlp.experts");
  place.transposed = !id.bias;
  if (id.role != "down") {
    place.run = 1;
    place.first_row = id.role == "up" ? 1 : 0;
  }
  return place;
}

}  // namespace

constinit const Family gpt_oss_family{"gpt_oss", read_gpt_oss, locate_gpt_oss};

}  // namespace drywood
