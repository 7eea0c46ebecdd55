// IBM's dense Granite models: Llama with multipliers on the embeddings, the attention scores, the
// residual branches and the logits. Granite 4 has the hybrid type even where it has neither Mamba
// layers nor experts; its feed-forward network is then the one that the hybrids call shared.
#include <algorithm>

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

/// Where these keys are absent, transformers makes every layer Mamba, with 8 experts.
void refuse_mamba_and_experts(const JsonField& config, std::size_t layers) {
  const JsonField types = config["layer_types"];
  const auto is_attention = [](const JsonField& type) {
    return type.string() == "attention" || type.string() == "full_attention";
  };
  if (!types || !std::ranges::all_of(counted_items(types, layers), is_attention)) {
    fail(ErrorCode::unsupported,
         "{}: Mamba layers are not supported. Use a Granite model with only attention layers",
         types.where());
  }
  if (const JsonField experts = config["num_local_experts"];
      !experts.present() || experts.number_or(0) != 0) {
    fail(ErrorCode::unsupported, "{}: experts are not supported. Use a dense Granite model",
         experts.where());
  }
}

ModelConfig read_granite_hybrid(const JsonField& config) {
  ModelConfig model = read_granite_shape(
      config,
      {.family = "granite", .ffn = 1024, .context = 2048, .ffn_key = "shared_intermediate_size"},
      read_biases(config, false));
  refuse_mamba_and_experts(config, model.layers.size());
  const JsonField positions = config["position_embedding_type"];
  if (const std::string kind = positions.string_or("nope"); kind == "rope") {
    set_rope(model, plain_rope(config, model));
  } else if (kind != "nope") {
    fail(ErrorCode::unsupported, "{}: {} is not supported. Supported: rope, nope",
         positions.where(), quote(kind));
  }
  return model;
}

TensorPlace locate_granite_hybrid(const TensorId& id, const ModelConfig& model) {
  constexpr RoleNames::value_type names[] = {{"gate", "shared_mlp.input_linear"},
                                             {"up", "shared_mlp.input_linear"},
                                             {"down", "shared_mlp.output_linear"}};
  TensorPlace place = locate_in_model(id, names);
  fuse_gate_up(place, id, model);
  return place;
}

}  // namespace

constinit const Family granite_family{"granite", read_granite, locate_like_llama};
constinit const Family granite_hybrid_family{"granitemoehybrid", read_granite_hybrid,
                                             locate_granite_hybrid};

}  // namespace drywood
