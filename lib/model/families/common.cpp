#include "model/families/common.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"

namespace drywood {
namespace {

constexpr RoleNames::value_type llama_names[] = {{"embedding", "embed_tokens"},
                                                 {"attention_norm", "input_layernorm"},
                                                 {"query", "self_attn.q_proj"},
                                                 {"key", "self_attn.k_proj"},
                                                 {"value", "self_attn.v_proj"},
                                                 {"query_norm", "self_attn.q_norm"},
                                                 {"key_norm", "self_attn.k_norm"},
                                                 {"output", "self_attn.o_proj"},
                                                 {"ffn_norm", "post_attention_layernorm"},
                                                 {"router", "mlp.gate"},
                                                 {"gate", "mlp.gate_proj"},
                                                 {"up", "mlp.up_proj"},
                                                 {"down", "mlp.down_proj"},
                                                 {"final_norm", "norm"},
                                                 {"head", "lm_head"}};

}  // namespace

ModelConfig read_shape(const JsonField& config, const ConfigDefaults& defaults, LayerSpec layer) {
  const auto size = [&](const char* key, std::size_t limit, std::size_t fallback) {
    return config[key] || fallback == 0 ? config[key].integer(1, limit) : fallback;
  };
  // For these keys, null asks for the derived value, while absence asks for the default.
  const auto derivable = [&](const char* key, std::size_t limit, std::size_t fallback,
                             std::size_t derived) {
    return size_or(config[key], limit, config[key].present() || fallback == 0 ? derived : fallback);
  };
  layer.ffn.activation = read_activation(config[defaults.activation_key], defaults.activation);
  const std::size_t layers = size("num_hidden_layers", max_layers, defaults.layers);
  ModelConfig model;
  model.family = defaults.family;
  model.hidden = size("hidden_size", max_hidden, defaults.hidden);
  layer.ffn.width = size(defaults.ffn_key, max_ffn, defaults.ffn);
  AttentionSpec& spec = layer.attention;
  spec.heads = size("num_attention_heads", max_heads, defaults.heads);
  spec.kv_heads = derivable("num_key_value_heads", max_heads, defaults.kv_heads, spec.heads);
  spec.head_size = derivable("head_dim", max_hidden, defaults.head_size, model.hidden / spec.heads);
  spec.scale = 1 / std::sqrt(static_cast<float>(spec.head_size));
  model.layers.assign(layers, layer);
  model.vocabulary = size("vocab_size", max_vocabulary, defaults.vocabulary);
  model.context = size("max_position_embeddings", max_context, defaults.context);
  model.norm_epsilon = positive_or(config["rms_norm_eps"], defaults.norm_epsilon);
  model.tied_head = config["tie_word_embeddings"].boolean_or(defaults.tied_head);
  return model;
}

LayerSpec read_biases(const JsonField& config, bool has_mlp_bias) {
  const bool bias = config["attention_bias"].boolean_or(false);
  return {.attention = {.qkv_bias = bias, .output_bias = bias},
          .ffn = {.bias = has_mlp_bias && config["mlp_bias"].boolean_or(false)}};
}

void set_rope(ModelConfig& model, const RopeConfig& source) {
  model.ropes[0] = read_rope(source, model.layers[0].attention.head_size);
  model.context = rope_context(source);
}

RopeConfig plain_rope(const JsonField& config, const ModelConfig& model, float theta) {
  return {config, rope_parameters(config, config["rope_parameters"]),
          positive_or(config["rope_theta"], theta), model.context};
}

Activation read_activation(const JsonField& field, std::string_view fallback) {
  const std::string name = field.string_or(fallback);
  if (name == "silu" || name == "swish") return Activation::silu;
  if (name == "gelu") return Activation::gelu_erf;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh") return Activation::gelu;
  fail(ErrorCode::unsupported,
       "{}: the activation {} is not supported. Supported: silu, swish, gelu, "
       "gelu_new, gelu_pytorch_tanh",
       field.where(), quote(name));
}

std::size_t read_window(const JsonField& config, std::size_t fallback) {
  const JsonField field = config["sliding_window"];
  return field.present() ? size_or(field, std::size_t{1} << 32, 0) : fallback;
}

std::vector<bool> marked_layers(const JsonField& config, const ModelConfig& model,
                                std::initializer_list<std::string_view> marked,
                                std::initializer_list<std::string_view> others,
                                const std::function<bool(std::size_t)>& by_default) {
  std::vector<bool> result;
  if (!config["layer_types"]) {
    for (std::size_t i = 0; i < model.layers.size(); ++i) result.push_back(by_default(i));
    return result;
  }
  for (const JsonField& type : counted_items(config["layer_types"], model.layers.size())) {
    result.push_back(std::ranges::count(marked, type.string()) != 0);
    if (result.back() || std::ranges::count(others, type.string()) != 0) continue;
    fail(ErrorCode::unsupported, "{}: the layer type {} is not supported. Supported: {}, {}",
         type.where(), quote(type.string()), *others.begin(), *marked.begin());
  }
  return result;
}

std::vector<bool> sliding_layers(const JsonField& config, const ModelConfig& model,
                                 const std::function<bool(std::size_t)>& slides) {
  return marked_layers(config, model, {"sliding_attention"}, {"full_attention"}, slides);
}

void set_windows(ModelConfig& model, const std::vector<bool>& sliding, std::size_t window) {
  for (std::size_t i = 0; i < model.layers.size(); ++i) {
    model.layers[i].attention.window = sliding[i] && window < model.context ? window : 0;
  }
}

ExpertsSpec read_experts(const JsonField& config, ExpertsSpec defaults) {
  // transformers takes either name for the count, in every family.
  for (const char* key : {"num_experts", "num_local_experts"}) {
    if (config[key]) defaults.count = config[key].integer(0, max_experts);
  }
  if (defaults.count == 0) return {};
  defaults.used = size_or(config["num_experts_per_tok"], max_experts, defaults.used);
  defaults.width = size_or(config["moe_intermediate_size"], max_ffn, defaults.width);
  return defaults;
}

std::string local_name(const TensorId& id, RoleNames names) {
  for (const RoleNames table : {names, RoleNames(llama_names)}) {
    for (const auto& [role, name] : table) {
      if (role != id.role) continue;
      if (name.ends_with('.')) return std::string(name.substr(0, name.size() - 1));
      return format_text("{}.{}", name, id.bias ? "bias" : "weight");
    }
  }
  fail(ErrorCode::internal, "no checkpoint has a name for {}", id.name());
}

TensorPlace place_in_model(std::optional<std::size_t> layer, const std::string& name) {
  const std::string inner = layer ? format_text("layers.{}.{}", *layer, name) : name;
  return {{"model." + inner, inner, "model.language_model." + inner,
           "language_model.model." + inner, "language_model." + inner}};
}

TensorPlace locate_in_model(const TensorId& id, RoleNames names) {
  const std::string name = local_name(id, names);
  if (id.role == "head") return {{name, "language_model." + name}};
  TensorPlace place = place_in_model(id.layer, name);
  place.transposed = id.role == "convolution" && !id.bias;
  if (id.role == "decay_rate") place.transform = TensorPlace::Transform::negated_exp;
  return place;
}

TensorPlace locate_expert(const TensorId& id, const ModelConfig& model, std::string_view experts,
                          RoleNames names) {
  constexpr RoleNames::value_type usual[] = {
      {"gate", "gate_proj"}, {"up", "up_proj"}, {"down", "down_proj"}};
  TensorPlace place = place_in_model(
      id.layer, format_text("{}.{}_proj{}", experts, id.role == "down" ? "down" : "gate_up",
                            id.bias ? "_bias" : ""));
  place.stack = model.layers[id.layer.value_or(0)].experts.count;
  fuse_gate_up(place, id, model);
  place.otherwise.push_back(
      place_in_model(id.layer, format_text("{}.{}.{}", experts, id.part.value_or(0),
                                           local_name(id, names.empty() ? usual : names))));
  return place;
}

void add_one_to_gains(TensorPlace& place, const TensorId& id) {
  if (id.role.ends_with("_norm")) place.transform = TensorPlace::Transform::plus_one;
}

TensorPlace locate_like_llama(const TensorId& id, const ModelConfig& /*model*/) {
  return locate_in_model(id, {});
}

}  // namespace drywood
