// IBM's Granite models: Llama with multipliers on the embeddings, the attention scores, the
// residual branches and the logits, and perhaps with experts and Mamba-2 layers. Granite 4 has the
// hybrid type even where it has neither; its feed-forward network is then the shared expert.
#include "base/error.hpp"
#include "model/families/common.hpp"

namespace drywood {
namespace {

ModelConfig read_granite_shape(const JsonField& config, const ConfigDefaults& defaults,
                               const LayerSpec& flags) {
  ModelConfig model = read_shape(config, defaults, flags);
  model.embedding_scale = positive_or(config["embedding_multiplier"], 1);
  model.logit_scale = 1 / positive_or(config["logits_scaling"], 1);
  for (LayerSpec& layer : model.layers) {
    layer.attention.scale = positive_or(config["attention_multiplier"], 1);
    layer.residual.scale = positive_or(config["residual_multiplier"], 1);
  }
  return model;
}

ModelConfig read_granite(const JsonField& config) {
  ModelConfig model =
      read_granite_shape(config, {.family = "granite", .context = 2048}, read_biases(config, true));
  set_rope(model, plain_rope(config, model));
  return model;
}

ModelConfig read_granite_moe(const JsonField& config) {
  ModelConfig model = read_granite(config);
  for (LayerSpec& layer : model.layers) {
    layer.experts =
        read_experts(config, {.count = 8, .used = 2, .width = std::exchange(layer.ffn.width, 0)});
  }
  return model;
}

RecurrentSpec read_mamba(const JsonField& config, std::size_t hidden) {
  if (const JsonField limits = config["time_step_limit"]) {
    // transformers writes an infinity as an object.
    const std::vector<JsonField> ends = counted_items(limits, 2);
    const double* most = ends[1].json().get<double>();
    if (ends[0].number() > 0 ||
        !(ends[1].is<Json::Object>() || (most != nullptr && *most > 1e30))) {
      fail(ErrorCode::unsupported, "{}: limits on the step are not supported", limits.where());
    }
  }
  if (read_activation(config["hidden_act"], "silu") != Activation::silu) {
    fail(ErrorCode::unsupported, "{}: Mamba layers need silu", config["hidden_act"].where());
  }
  const std::size_t heads = size_or(config["mamba_n_heads"], max_heads, 128);
  const std::size_t width = size_or(config["mamba_expand"], 16, 2) * hidden;
  if (width % heads != 0) config["mamba_n_heads"].expected("a divisor of the Mamba layers' width");
  return {.taps = size_or(config["mamba_d_conv"], max_hidden, 4),
          .key_heads = size_or(config["mamba_n_groups"], max_heads, 1),
          .key_size = size_or(config["mamba_d_state"], max_hidden, 256),
          .value_heads = heads,
          .value_size = width / heads,
          .bias = config["mamba_proj_bias"].boolean_or(false),
          .convolution_bias = config["mamba_conv_bias"].boolean_or(true)};
}

ModelConfig read_granite_hybrid(const JsonField& config) {
  ModelConfig model = read_granite_shape(
      config,
      {.family = "granite", .ffn = 1024, .context = 2048, .ffn_key = "shared_intermediate_size"},
      read_biases(config, false));
  const std::vector<bool> mamba =
      marked_layers(config, model, {"mamba", "linear_attention"}, {"attention", "full_attention"},
                    [](std::size_t) { return true; });
  const std::size_t width = size_or(config["intermediate_size"], max_ffn, 11008);
  for (std::size_t i = 0; i < mamba.size(); ++i) {
    LayerSpec& layer = model.layers[i];
    layer.experts = read_experts(config, {.count = 8, .used = 2, .width = width});
    if (!mamba[i]) continue;
    layer.mixer = Mixer::mamba2;
    layer.recurrent = read_mamba(config, model.hidden);
  }
  const JsonField positions = config["position_embedding_type"];
  if (const std::string kind = positions.string_or("nope"); kind == "rope") {
    set_rope(model, plain_rope(config, model));
  } else if (kind != "nope") {
    fail(ErrorCode::unsupported, "{}: {} is not supported. Supported: rope, nope",
         positions.where(), quote(kind));
  }
  return model;
}

TensorPlace locate_granite_expert(const TensorId& id, const ModelConfig& model) {
  TensorPlace place = locate_expert(id, model, "block_sparse_moe.experts");
  const std::vector<std::string> published =
      place_in_model(id.layer, id.role == "down" ? "block_sparse_moe.output_linear.weight"
                                                 : "block_sparse_moe.input_linear.weight")
          .names;
  place.names.insert(place.names.begin(), published.begin(), published.end());
  return place;
}

/// One projection gives the gate, the input of the convolution and the steps.
TensorPlace locate_mamba(const TensorId& id, const RecurrentSpec& spec) {
  constexpr RoleNames::value_type names[] = {
      {"mixer_gate", "mamba.in_proj"}, {"mixer_in", "mamba.in_proj"},
      {"step", "mamba.in_proj"},       {"convolution", "mamba.conv1d"},
      {"step_bias", "mamba.dt_bias."}, {"skip", "mamba.D."},
      {"decay_rate", "mamba.A_log."},  {"mixer_norm", "mamba.norm"},
      {"output", "mamba.out_proj"}};
  TensorPlace place = locate_in_model(id, names);
  fuse_mamba_input(place, id, spec);
  return place;
}

TensorPlace locate_granite_hybrid(const TensorId& id, const ModelConfig& model) {
  if (id.layer && model.layers[*id.layer].is_recurrent() && belongs_to_mixer(id.role)) {
    return locate_mamba(id, model.layers[*id.layer].recurrent);
  }
  constexpr RoleNames::value_type names[] = {{"gate", "shared_mlp.input_linear"},
                                             {"up", "shared_mlp.input_linear"},
                                             {"down", "shared_mlp.output_linear"},
                                             {"router", "block_sparse_moe.router.layer"}};
  if (id.layer && id.part) return locate_granite_expert(id, model);
  TensorPlace place = locate_in_model(id, names);
  fuse_gate_up(place, id, model);
  if (id.role == "router") {
    place.otherwise.push_back(place_in_model(id.layer, "block_sparse_moe.router.weight"));
  }
  return place;
}

}  // namespace

constinit const Family granite_family{"granite", read_granite, locate_like_llama};
constinit const Family granite_moe_family{"granitemoe", read_granite_moe, locate_granite_hybrid};
constinit const Family granite_hybrid_family{"granitemoehybrid", read_granite_hybrid,
                                             locate_granite_hybrid};

}  // namespace drywood
