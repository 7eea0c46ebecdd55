// Liquid's LFM2 and LFM2.5: gated short convolutions between attention layers, perhaps with
// experts.
#include "base/checked.hpp"
#include "base/error.hpp"
#include "model/families/common.hpp"

namespace drywood {
namespace {

ModelConfig read_lfm2_layers(const JsonField& config, const char* family, std::size_t ffn) {
  if (const JsonField names = config["architectures"];
      names && !names.array().empty() &&
      names.items()[0].string().find("Bidirectional") != std::string::npos) {
    fail(ErrorCode::unsupported, "{}: the bidirectional {} is not supported", names.where(),
         quote(names.items()[0].string()));
  }
  ModelConfig model = read_shape(
      config, {.family = family, .ffn = ffn, .kv_heads = 8, .context = 128000, .tied_head = true},
      {.attention = {.head_norms = true}});
  model.norm_epsilon = positive_or(config["norm_eps"], 1e-5F);
  model.tied_head = config["tie_embedding"].boolean_or(model.tied_head);
  set_rope(model, plain_rope(config, model, 1e6F));

  const JsonField listed = config["full_attn_idxs"];
  std::vector<bool> unlisted(model.layers.size(), static_cast<bool>(listed));
  for (const JsonField& index : listed ? listed.items() : std::vector<JsonField>()) {
    unlisted[index.integer(0, unlisted.size() - 1)] = false;
  }
  const std::vector<bool> convolves =
      marked_layers(config, model, {"conv"}, {"full_attention"},
                    [&](std::size_t i) -> bool { return unlisted[i]; });
  const bool bias = config["conv_bias"].boolean_or(false);
  for (std::size_t i = 0; i < convolves.size(); ++i) {
    if (!convolves[i]) continue;
    model.layers[i].mixer = Mixer::convolution;
    model.layers[i].recurrent = {.taps = size_or(config["conv_L_cache"], max_hidden, 3),
                                 .value_heads = 1,
                                 .value_size = model.hidden,
                                 .bias = bias,
                                 .convolution_bias = bias};
  }
  return model;
}

ModelConfig read_lfm2(const JsonField& config) {
  ModelConfig model = read_lfm2_layers(config, "lfm2", 12288);
  std::size_t width = size_or(config["block_ff_dim"], max_ffn, model.layers[0].ffn.width);
  if (config["block_auto_adjust_ff_dim"].boolean_or(true)) {
    width = 2 * width / 3;
    if (const JsonField factor = config["block_ffn_dim_multiplier"]; factor || !factor.present()) {
      const double scaled = (factor ? factor.number(0, 64) : 1) * static_cast<double>(width);
      width = round_up(static_cast<std::size_t>(scaled),
                       size_or(config["block_multiple_of"], max_ffn, 256));
    }
  }
  if (width > max_ffn) config["block_ffn_dim_multiplier"].reject("it makes the FFN too wide");
  for (LayerSpec& layer : model.layers) layer.ffn.width = width;
  return model;
}

ModelConfig read_lfm2_moe(const JsonField& config) {
  ModelConfig model = read_lfm2_layers(config, "lfm2_moe", 7168);
  const JsonField dense = config["num_dense_layers"];
  for (std::size_t i = dense ? dense.integer(0, max_layers) : 2; i < model.layers.size(); ++i) {
    model.layers[i].ffn.width = 0;
    model.layers[i].experts =
        read_experts(config, {.count = 32,
                              .used = 4,
                              .width = 1792,
                              .sigmoid = true,
                              .unnormalized = !config["norm_topk_prob"].boolean_or(true),
                              .scale = positive_or(config["routed_scaling_factor"], 1),
                              .selection_bias = config["use_expert_bias"].boolean_or(true)});
  }
  return model;
}

TensorPlace locate_lfm2(const TensorId& id, const ModelConfig& model) {
  constexpr RoleNames::value_type expert[] = {{"gate", "w1"}, {"up", "w3"}, {"down", "w2"}};
  constexpr RoleNames::value_type convolution[] = {{"query", "conv.in_proj"},
                                                   {"key", "conv.in_proj"},
                                                   {"value", "conv.in_proj"},
                                                   {"convolution", "conv.conv"},
                                                   {"output", "conv.out_proj"}};
  constexpr RoleNames::value_type others[] = {{"attention_norm", "operator_norm"},
                                              {"query_norm", "self_attn.q_layernorm"},
                                              {"key_norm", "self_attn.k_layernorm"},
                                              {"output", "self_attn.out_proj"},
                                              {"ffn_norm", "ffn_norm"},
                                              {"gate", "feed_forward.w1"},
                                              {"up", "feed_forward.w3"},
                                              {"down", "feed_forward.w2"},
                                              {"router", "feed_forward.gate"},
                                              {"selection_bias", "feed_forward.expert_bias."},
                                              {"final_norm", "embedding_norm"}};
  if (id.part) return locate_expert(id, model, "feed_forward.experts", expert);
  const LayerSpec& layer = model.layers[id.layer.value_or(0)];
  if (!layer.is_recurrent() || !belongs_to_mixer(id.role)) return locate_in_model(id, others);
  TensorPlace place = locate_in_model(id, convolution);
  fuse_convolution_input(place, id, layer.recurrent);
  return place;
}

}  // namespace

constinit const Family lfm2_family{"lfm2", read_lfm2, locate_lfm2};
constinit const Family lfm2_moe_family{"lfm2_moe", read_lfm2_moe, locate_lfm2};

}  // namespace drywood
