#include "model/model_config.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "base/error.hpp"
#include "codec/constants.hpp"

namespace drywood {
namespace {

constexpr std::array rope_prefixes{"rope_", "second_rope_"};

// In the order of their enums.
constexpr std::array<std::string_view, 4> mixer_names{"attention", "convolution", "gated_delta",
                                                      "mamba2"};
constexpr std::array<std::string_view, 6> activation_names{"silu",         "gelu",    "gelu_erf",
                                                           "clamped_silu", "sigmoid", "identity"};

/// A field that a layer's overrides have only if it differs from its default. Exactly one of the
/// pointers is set.
struct OptionalField {
  OptionalField(const char* name, bool& value) : key(name), flag(&value) {}
  OptionalField(const char* name, float& value) : key(name), number(&value) {}
  OptionalField(const char* name, std::size_t& value, std::size_t most)
      : key(name), size(&value), limit(most) {}

  Json to_json() const {
    return flag != nullptr ? Json(*flag) : size != nullptr ? size_to_json(*size) : double{*number};
  }
  void read(const JsonField& field) const {
    if (flag != nullptr) *flag = field.boolean();
    if (number != nullptr) *number = positive_float(field);
    if (size != nullptr) *size = field.integer(0, limit);
  }

  const char* key;
  bool* flag = nullptr;
  float* number = nullptr;
  std::size_t* size = nullptr;
  std::size_t limit = 0;
};

std::vector<OptionalField> optional_fields(LayerSpec& layer) {
  AttentionSpec& attention = layer.attention;
  RecurrentSpec& recurrent = layer.recurrent;
  ExpertsSpec& experts = layer.experts;
  return {{"value_norm", attention.value_norm},
          {"keys_as_values", attention.keys_as_values},
          {"output_gate", attention.output_gate},
          {"sinks", attention.sinks},
          {"shared_kv", attention.shared_kv, max_layers},
          {"query_growth", attention.query_growth},
          {"query_period", attention.query_period, max_context},
          {"taps", recurrent.taps, codec::max_taps},
          {"key_heads", recurrent.key_heads, max_heads},
          {"key_size", recurrent.key_size, max_hidden},
          {"value_heads", recurrent.value_heads, max_heads},
          {"value_size", recurrent.value_size, max_hidden},
          {"tiled_heads", recurrent.tiled_heads},
          {"mixer_bias", recurrent.bias},
          {"convolution_bias", recurrent.convolution_bias},
          {"experts", experts.count, max_experts},
          {"experts_used", experts.used, max_experts},
          {"expert_width", experts.width, max_ffn},
          {"router_sigmoid", experts.sigmoid},
          {"router_unnormalized", experts.unnormalized},
          {"router_scale", experts.scale},
          {"router_bias", experts.router_bias},
          {"selection_bias", experts.selection_bias},
          {"shared_gate", experts.shared_gate},
          {"expert_norms", experts.own_norms},
          {"input_width", layer.input.width, max_hidden},
          {"input_offset", layer.input.offset, max_ffn},
          {"output_scale", layer.output_scale},
          {"bidirectional", attention.bidirectional},
          {"normalizes_stream", layer.residual.normalizes_stream}};
}

void add_optional_keys(LayerSpec layer, Json::Object& keys) {
  if (layer.is_recurrent()) {
    keys.emplace_back("mixer", std::string(mixer_names[static_cast<std::size_t>(layer.mixer)]));
  }
  if (const Activation activation = layer.ffn.activation; activation > Activation::gelu) {
    keys.emplace_back("activation",
                      std::string(activation_names[static_cast<std::size_t>(activation)]));
  }
  LayerSpec plain;
  const std::vector<OptionalField> defaults = optional_fields(plain);
  const std::vector<OptionalField> fields = optional_fields(layer);
  for (std::size_t i = 0; i < fields.size(); ++i) {
    Json value = fields[i].to_json();
    if (value.dump() != defaults[i].to_json().dump()) keys.emplace_back(fields[i].key, value);
  }
}

/// The keys that every layer has, but for its window and RoPE, which the manifest keeps in lists.
Json layer_to_json(const LayerSpec& layer) {
  const AttentionSpec& attention = layer.attention;
  return Json::Object{{"attention_scale", double{attention.scale}},
                      {"ffn", size_to_json(layer.ffn.width)},
                      {"heads", size_to_json(attention.heads)},
                      {"kv_heads", size_to_json(attention.kv_heads)},
                      {"head_size", size_to_json(attention.head_size)},
                      {"qkv_bias", attention.qkv_bias},
                      {"output_bias", attention.output_bias},
                      {"ffn_bias", layer.ffn.bias},
                      {"head_norms", attention.head_norms},
                      {"post_norms", layer.residual.post_norm},
                      {"gelu", layer.ffn.activation == Activation::gelu},
                      {"ungated_ffn", !layer.ffn.gated},
                      {"residual_scale", double{layer.residual.scale}}};
}

/// A key of `own`, the layer's overrides, takes precedence over that of `shared`.
LayerSpec layer_from_json(const JsonField& shared, const JsonField& own) {
  const auto key = [&](std::string_view name) { return own[name] ? own[name] : shared[name]; };
  LayerSpec layer{.attention = {.heads = key("heads").integer(1, max_heads),
                                .kv_heads = key("kv_heads").integer(1, max_heads),
                                .head_size = key("head_size").integer(1, codec::max_head_size),
                                .scale = positive_float(key("attention_scale")),
                                .qkv_bias = key("qkv_bias").boolean(),
                                .output_bias = key("output_bias").boolean(),
                                .head_norms = key("head_norms").boolean()},
                  .ffn = {.width = key("ffn").integer(0, max_ffn),
                          .activation = key("gelu").boolean() ? Activation::gelu : Activation::silu,
                          .gated = !key("ungated_ffn").boolean(),
                          .bias = key("ffn_bias").boolean()},
                  .residual = {key("post_norms").boolean(), positive_or(key("residual_scale"), 1)}};
  if (!own) return layer;
  read_name(own["mixer"], mixer_names, layer.mixer);
  read_name(own["activation"], activation_names, layer.ffn.activation);
  for (const OptionalField& field : optional_fields(layer)) {
    if (own[field.key]) field.read(own[field.key]);
  }
  Json::Object known = *layer_to_json(layer).get<Json::Object>();
  add_optional_keys(layer, known);
  refuse_unknown_keys(own, std::move(known));
  return layer;
}

/// Whether the attention scale is the first layer's divided by the index plus 1, as GPT-2 allows.
bool scales_by_layer(std::span<const LayerSpec> layers) {
  for (std::size_t i = 1; i < layers.size(); ++i) {
    const float divided = layers[0].attention.scale / static_cast<float>(i + 1);
    if (layers[i].attention.scale != divided) return false;
  }
  return layers.size() > 1;
}

/// For each layer, its optional keys and those in which it differs from the first. Null if there
/// are none.
Json layer_overrides(std::span<const LayerSpec> layers) {
  const Json first = layer_to_json(layers[0]);
  const bool by_layer = scales_by_layer(layers);
  bool any = false;
  Json overrides = array_to_json(layers, [&](LayerSpec layer) {
    if (by_layer) layer.attention.scale = layers[0].attention.scale;
    Json::Object keys = *layer_to_json(layer).get<Json::Object>();
    std::erase_if(
        keys, [&](const auto& key) { return key.second.dump() == first.find(key.first)->dump(); });
    add_optional_keys(layer, keys);
    any = any || !keys.empty();
    return keys;
  });
  return any ? std::move(overrides) : Json();
}

std::vector<float> frequencies_from_json(const JsonField& field) {
  std::vector<float> frequencies;
  for (const JsonField& item : field.items()) {
    frequencies.push_back(item.number() == 0 ? 0 : positive_float(item));
  }
  return frequencies;
}

}  // namespace

float positive_float(const JsonField& field) {
  const double value = field.number();
  if (value < std::numeric_limits<float>::min() || value > std::numeric_limits<float>::max()) {
    field.expected("a number above 0 that fits a float");
  }
  return static_cast<float>(value);
}

float positive_or(const JsonField& field, float fallback) {
  return field ? positive_float(field) : fallback;
}

std::size_t size_or(const JsonField& field, std::size_t limit, std::size_t fallback) {
  return field ? field.integer(1, limit) : fallback;
}

std::size_t name_index(const JsonField& field, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, field.string());
  if (found == names.end()) {
    fail(ErrorCode::unsupported, "{}: {} is not supported. Use a newer drywood", field.where(),
         quote(field.string()));
  }
  return static_cast<std::size_t>(found - names.begin());
}

std::vector<JsonField> counted_items(const JsonField& field, std::size_t count) {
  if (field.array().size() != count) {
    fail(ErrorCode::corrupt, "{}: expected {} entries, found {}", field.where(), count,
         field.array().size());
  }
  return field.items();
}

void refuse_unknown_keys(const JsonField& field, const Json& known) {
  for (const auto& member : field.object()) {
    if (known.find(member.first) != nullptr) continue;
    fail(ErrorCode::unsupported,
         "{}: the key {} is not supported. Use a newer drywood, or quantize the model again",
         field.where(), quote(member.first));
  }
}

double expert_share(const ModelConfig& config) noexcept {
  for (const LayerSpec& layer : config.layers) {
    if (layer.experts.count == 0) continue;
    return static_cast<double>(layer.experts.used) / static_cast<double>(layer.experts.count);
  }
  return 0;
}

// A file's fingerprint covers this text, so the order of the keys must not change. A key that not
// every release knows is written only where it has an effect: a release refuses the files that it
// would compute wrongly, and opens all others.
Json config_to_json(const ModelConfig& config) {
  const std::vector<LayerSpec>& layers = config.layers;
  const Json first = layer_to_json(layers[0]);
  const auto shared = [&](const char* key) {
    return Json::Object::value_type(key, *first.find(key));
  };
  const auto list = [&](std::size_t AttentionSpec::*member) {
    return array_to_json(layers,
                         [&](const LayerSpec& l) { return size_to_json(l.attention.*member); });
  };
  Json::Object object{{"family", config.family},
                      {"norm_epsilon", double{config.norm_epsilon}},
                      shared("attention_scale"),
                      {"embedding_scale", double{config.embedding_scale}},
                      {"windows", list(&AttentionSpec::window)},
                      {"layer_ropes", list(&AttentionSpec::rope)}};
  if (config.logit_cap != 0) object.emplace_back("logit_cap", double{config.logit_cap});
  object.emplace_back("layers", size_to_json(layers.size()));
  object.emplace_back("hidden", size_to_json(config.hidden));
  for (const char* key : {"ffn", "heads", "kv_heads", "head_size"}) object.push_back(shared(key));
  object.emplace_back("vocabulary", size_to_json(config.vocabulary));
  object.emplace_back("context", size_to_json(config.context));
  object.emplace_back("tied_head", config.tied_head);
  for (const char* key : {"qkv_bias", "output_bias", "ffn_bias"}) object.push_back(shared(key));
  object.emplace_back("layer_norm", config.layer_norm);
  for (const char* key : {"head_norms", "post_norms", "gelu", "ungated_ffn"}) {
    object.push_back(shared(key));
  }
  object.emplace_back("learned_positions", config.learned_positions);
  object.emplace_back("scale_by_layer", scales_by_layer(layers));
  const auto widen = [](float value) { return double{value}; };
  for (std::size_t i = 0; i < config.ropes.size(); ++i) {
    const Rope& rope = config.ropes[i];
    const std::string prefix = rope_prefixes[i];
    if (rope.frequencies.empty()) continue;
    object.emplace_back(prefix + "frequencies", array_to_json(rope.frequencies, widen));
    object.emplace_back(prefix + "scale", double{rope.scale});
    if (rope.long_frequencies.empty()) continue;
    object.emplace_back(prefix + "long_frequencies", array_to_json(rope.long_frequencies, widen));
    object.emplace_back(prefix + "short_context", size_to_json(rope.short_context));
  }
  if (layers[0].residual.scale != 1) object.push_back(shared("residual_scale"));
  if (config.logit_scale != 1) object.emplace_back("logit_scale", double{config.logit_scale});
  if (config.layer_embedding_width != 0) {
    object.emplace_back("layer_embedding_width", size_to_json(config.layer_embedding_width));
  }
  if (config.token_types != 0) object.emplace_back("token_types", config.token_types);
  if (config.pooling) object.emplace_back("pooling", pooling_to_json(*config.pooling));
  if (Json overrides = layer_overrides(layers); !overrides.is_null()) {
    object.emplace_back("layer_overrides", std::move(overrides));
  }
  return object;
}

ModelConfig config_from_json(const JsonField& field) {
  ModelConfig config;
  config.family = field["family"].string();
  config.hidden = field["hidden"].integer(1, max_hidden);
  config.vocabulary = field["vocabulary"].integer(1, max_vocabulary);
  config.context = field["context"].integer(1, max_context);
  config.norm_epsilon = positive_float(field["norm_epsilon"]);
  config.layer_norm = field["layer_norm"].boolean();
  config.embedding_scale = positive_float(field["embedding_scale"]);
  config.learned_positions = field["learned_positions"].boolean();
  config.tied_head = field["tied_head"].boolean();
  config.logit_scale = positive_or(field["logit_scale"], 1);
  config.logit_cap = positive_or(field["logit_cap"], 0);
  config.layer_embedding_width = size_or(field["layer_embedding_width"], max_ffn, 0);
  config.token_types = size_or(field["token_types"], max_token_types, 0);
  if (field["pooling"]) config.pooling = pooling_from_json(field["pooling"]);

  const std::size_t count = field["layers"].integer(1, max_layers);
  const std::vector<JsonField> windows = counted_items(field["windows"], count);
  const std::vector<JsonField> ropes = counted_items(field["layer_ropes"], count);
  const JsonField listed = field["layer_overrides"];
  const std::vector<JsonField> overrides =
      listed ? counted_items(listed, count) : std::vector(count, listed);
  for (std::size_t i = 0; i < count; ++i) {
    AttentionSpec& spec =
        config.layers.emplace_back(layer_from_json(field, overrides[i])).attention;
    spec.window = windows[i].integer(0, max_context);
    spec.rope = ropes[i].integer(0, config.ropes.size() - 1);
    if (field["scale_by_layer"].boolean()) spec.scale /= static_cast<float>(i + 1);
  }
  for (std::size_t i = 0; i < config.ropes.size(); ++i) {
    const std::string prefix = rope_prefixes[i];
    Rope& rope = config.ropes[i];
    if (!field[prefix + "frequencies"]) continue;
    rope.frequencies = frequencies_from_json(field[prefix + "frequencies"]);
    rope.scale = positive_float(field[prefix + "scale"]);
    if (!field[prefix + "long_frequencies"]) continue;
    rope.long_frequencies = frequencies_from_json(field[prefix + "long_frequencies"]);
    rope.short_context = field[prefix + "short_context"].integer(1, max_context);
  }
  refuse_unknown_keys(field, config_to_json(config));
  check_config(config, field.where());
  return config;
}

}  // namespace drywood
