#include "model/families/common.hpp"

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
                                                 {"gate", "mlp.gate_proj"},
                                                 {"up", "mlp.up_proj"},
                                                 {"down", "mlp.down_proj"},
                                                 {"final_norm", "norm"},
                                                 {"head", "lm_head"}};

}  // namespace

Description describe_shape(const JsonField& config, const ConfigDefaults& defaults) {
  const auto size = [&](const char* key, std::size_t limit, std::size_t fallback) {
    return config[key] || fallback == 0 ? config[key].integer(1, limit) : fallback;
  };
  // For these, null is not the same as absent: it asks for the derived value.
  const auto derivable = [&](const char* key, std::size_t limit, std::size_t fallback,
                             std::size_t derived) {
    return size_or(config[key], limit, config[key].present() || fallback == 0 ? derived : fallback);
  };
  Description d;
  d.family = defaults.family;
  d.gelu = is_gelu(config[defaults.activation_key], defaults.activation);
  d.layers = size("num_hidden_layers", max_layers, defaults.layers);
  d.hidden = size("hidden_size", max_hidden, defaults.hidden);
  d.ffn = size("intermediate_size", max_ffn, defaults.ffn);
  d.heads = size("num_attention_heads", max_heads, defaults.heads);
  d.kv_heads = derivable("num_key_value_heads", max_heads, defaults.kv_heads, d.heads);
  d.head_size = derivable("head_dim", max_hidden, defaults.head_size, d.hidden / d.heads);
  d.vocabulary = size("vocab_size", max_vocabulary, defaults.vocabulary);
  d.context = size("max_position_embeddings", max_context, defaults.context);
  d.norm_epsilon = positive_or(config["rms_norm_eps"], defaults.norm_epsilon);
  d.attention_scale = 1 / std::sqrt(static_cast<float>(d.head_size));
  d.tied_head = config["tie_word_embeddings"].boolean_or(defaults.tied_head);
  d.layer_ropes.resize(d.layers);
  d.windows.resize(d.layers);
  return d;
}

void set_rope(Description& d, const RopeConfig& source) {
  d.ropes[0] = read_rope(source, d.head_size);
  d.context = rope_context(source);
}

RopeConfig plain_rope(const JsonField& config, const Description& d, float theta) {
  return {config, rope_parameters(config, config["rope_parameters"]),
          positive_or(config["rope_theta"], theta), d.context};
}

bool is_gelu(const JsonField& field, std::string_view fallback) {
  const std::string name = field.string_or(fallback);
  if (name == "silu" || name == "swish") return false;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh") return true;
  fail(
      ErrorCode::unsupported,
      "{}: the activation {} is not supported. Supported: silu, swish, gelu_new, gelu_pytorch_tanh",
      field.where(), quote(name));
}

std::size_t read_window(const JsonField& config, std::size_t fallback) {
  const JsonField field = config["sliding_window"];
  return field.present() ? size_or(field, std::size_t{1} << 32, 0) : fallback;
}

std::vector<bool> sliding_layers(const JsonField& config, const Description& d,
                                 const std::function<bool(std::size_t)>& slides) {
  std::vector<bool> sliding;
  if (!config["layer_types"]) {
    for (std::size_t i = 0; i < d.layers; ++i) sliding.push_back(slides(i));
    return sliding;
  }
  for (const JsonField& type : counted_items(config["layer_types"], d.layers)) {
    sliding.push_back(type.string() == "sliding_attention");
    if (sliding.back() || type.string() == "full_attention") continue;
    fail(ErrorCode::unsupported,
         "{}: the layer type {} is not supported. Supported: full_attention, sliding_attention",
         type.where(), quote(type.string()));
  }
  return sliding;
}

void set_windows(Description& d, const std::vector<bool>& sliding, std::size_t window) {
  for (std::size_t i = 0; i < d.layers; ++i) {
    d.windows[i] = sliding[i] && window < d.context ? window : 0;
  }
}

std::string local_name(const TensorId& id, RoleNames names) {
  for (const RoleNames table : {names, RoleNames(llama_names)}) {
    for (const auto& [role, name] : table) {
      if (role == id.role) return format_text("{}.{}", name, id.bias ? "bias" : "weight");
    }
  }
  fail(ErrorCode::internal, "no checkpoint has a name for {}", id.name());
}

TensorPlace locate_in_model(const TensorId& id, RoleNames names) {
  const std::string name = local_name(id, names);
  if (id.role == "head") return {{name}};
  const std::string inner = id.layer ? format_text("layers.{}.{}", *id.layer, name) : name;
  return {{"model." + inner, inner}};
}

TensorPlace locate_like_llama(const TensorId& id, const Description& /*d*/) {
  return locate_in_model(id, {});
}

void fuse_qkv(TensorPlace& place, const TensorId& id, const Description& d) {
  if (id.role != "query" && id.role != "key" && id.role != "value") return;
  const std::size_t queries = d.heads * d.head_size;
  const std::size_t keys = d.kv_heads * d.head_size;
  place.fused_rows = queries + 2 * keys;
  place.first_row = id.role == "query" ? 0 : id.role == "key" ? queries : queries + keys;
}

}  // namespace drywood
