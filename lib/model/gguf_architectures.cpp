#include "model/gguf_architectures.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.hpp"
#include "model/model_config.hpp"

namespace drywood {
namespace {

std::size_t config_size(const Json& config, std::string_view name) {
  return JsonField(config, {})[name].integer(1, max_ffn);
}

/// Sets `layer_types` to `if_set` for the layers whose entry is not 0, and else to `if_zero`.
template <class Entries>
void add_layer_types(Json& config, const Entries& entries, const char* if_set,
                     const char* if_zero) {
  config.add("layer_types",
             array_to_json(entries, [&](auto entry) { return entry ? if_set : if_zero; }));
}

void describe_smollm3(const GgufKeys& keys, Json& config) {
  constexpr std::string_view pattern = "attention.rope_pattern";
  if (keys[pattern]) config.add("no_rope_layers", keys.per_layer(pattern, 1));
}

void describe_gemma3(const GgufKeys& keys, Json& config) {
  config.add("sliding_window", keys.window() == 0 ? Json() : Json(keys.window()));
  config.add("rope_local_base_freq", double{positive_or(keys["rope.freq_base_swa"], 1e4F)});
  // Unless attention.scale says otherwise. Only the 27B model, with its 62 layers, does not use
  // the size of a head.
  config.add("query_pre_attn_scalar",
             keys.layers() == 62
                 ? config_size(config, "hidden_size") / config_size(config, "num_attention_heads")
                 : config_size(config, "head_dim"));
  add_layer_types(config, keys.window_layers(), "sliding_attention", "full_attention");
}

/// The keys without "_swa" are those of the full layers.
void describe_gemma4(const GgufKeys& keys, Json& config) {
  const std::vector<bool> slides = keys.window_layers();
  add_layer_types(config, slides, "sliding_attention", "full_attention");
  const auto full = static_cast<std::size_t>(std::ranges::find(slides, false) - slides.begin());
  const Json sliding_rope =
      Json().add("rope_theta", double{positive_or(keys["rope.freq_base_swa"], 1e4F)});
  Json full_rope = *config.find("rope_scaling");
  full_rope.add("rope_theta", *config.find("rope_theta"));
  config.add("rope_parameters",
             Json().add("sliding_attention", sliding_rope).add("full_attention", full_rope));
  config.add("sliding_window", keys.size("attention.sliding_window", UINT32_MAX))
      .add("global_head_dim", config_size(config, "head_dim"))
      .add("head_dim", keys.size("attention.key_length_swa", max_hidden))
      .add("attention_k_eq_v",
           !keys.has(full, "attn_v.weight") && !keys.has(full, "attn_qkv.weight"))
      .add("num_kv_shared_layers",
           keys.size_or_zero("attention.shared_kv_layers", keys.layers() - 1))
      .add("hidden_size_per_layer_input",
           keys.size_or_zero("embedding_length_per_layer_input", max_hidden));
  if (const Json* used = config.find("num_experts_per_tok")) {
    config.add("top_k_experts", *used).add("enable_moe_block", true);
  }
}

/// All three architectures may have a shared expert, which only the hybrid `model_type` knows.
void describe_granite(const GgufKeys& keys, Json& config) {
  for (const auto& [to, from] : {std::pair{"residual_multiplier", "residual_scale"},
                                 std::pair{"logits_scaling", "logit_scale"}}) {
    if (keys[from].number_or(0) != 0) config.add(to, double{positive_float(keys[from])});
  }
  config.add("attention_multiplier",
             1 / std::sqrt(static_cast<double>(config_size(config, "head_dim"))));
  const bool mamba = keys.architecture().name == "granitehybrid";
  const std::size_t shared = keys.size_or_zero("expert_shared_feed_forward_length", max_ffn);
  if (!mamba && shared == 0) return;
  config.add("model_type", "granitemoehybrid")
      .add("position_embedding_type", "rope")
      .add("num_local_experts", keys.size_or_zero("expert_count", max_experts))
      .add("shared_intermediate_size",
           shared != 0 ? shared : config_size(config, "intermediate_size"));
  add_layer_types(config, keys.per_layer("attention.head_count_kv", max_heads), "attention",
                  "mamba");
  if (!mamba) return;
  const std::size_t hidden = config_size(config, "hidden_size");
  const std::size_t inner = keys.size("ssm.inner_size", 16 * hidden);
  if (inner % hidden != 0) keys["ssm.inner_size"].expected("a multiple of embedding_length");
  config.add("mamba_expand", inner / hidden)
      .add("mamba_d_conv", keys.size("ssm.conv_kernel", max_hidden))
      .add("mamba_d_state", keys.size("ssm.state_size", max_hidden))
      .add("mamba_n_groups", keys.size("ssm.group_count", max_heads))
      .add("mamba_n_heads", keys.size("ssm.time_step_rank", max_heads));
}

void describe_qwen3_5(const GgufKeys& keys, Json& config) {
  if (constexpr std::string_view listed = "attention.recurrent_layers"; keys[listed]) {
    add_layer_types(config, keys.per_layer(listed, 1), "linear_attention", "full_attention");
  }
  const std::size_t heads = keys.size("ssm.time_step_rank", max_heads);
  config.add("full_attention_interval", size_or(keys["full_attention_interval"], max_layers, 4))
      .add("linear_conv_kernel_dim", keys.size("ssm.conv_kernel", max_hidden))
      .add("linear_num_key_heads", keys.size("ssm.group_count", max_heads))
      .add("linear_key_head_dim", keys.size("ssm.state_size", max_hidden))
      .add("linear_num_value_heads", heads)
      .add("linear_value_head_dim", keys["ssm.inner_size"].integer(heads, max_hidden) / heads);
  if (config.find("num_experts") == nullptr) return;
  config.add("shared_expert_intermediate_size",
             keys.size("expert_shared_feed_forward_length", max_ffn));
}

void describe_lfm2(const GgufKeys& keys, Json& config) {
  add_layer_types(config, keys.per_layer("attention.head_count_kv", max_heads), "full_attention",
                  "conv");
  config.add("norm_eps", *config.find("rms_norm_eps"))
      .add("conv_L_cache", keys.size("shortconv.l_cache", max_hidden))
      .add("block_auto_adjust_ff_dim", false)
      .add("num_dense_layers", keys.size_or_zero("leading_dense_block_count", max_layers))
      .add("use_expert_bias", keys.has(keys.layers() - 1, "exp_probs_b.bias"));
}

/// Keeps the family from assuming a RoPE scaling that the file does not state.
void describe_stated_rope(const GgufKeys& /*keys*/, Json& config) {
  config.add("rope_parameters", Json::Object{});
}

constexpr std::string_view granite_keys =
    "expert_count logit_scale residual_scale rope.scaling.finetuned";
constexpr std::string_view qwen3_5_keys =
    "expert_count rope.dimension_count rope.dimension_sections";

constexpr std::array<GgufArchitecture, 18> gguf_architectures{{
    {"llama", "llama", nullptr, {}, true},
    {"mistral3", "ministral3", describe_stated_rope,
     "attention.temperature_scale rope.scaling.yarn_log_multiplier", true},
    {"smollm3", "smollm3", describe_smollm3, {}, true},
    {"qwen2", "qwen2"},
    {"qwen3", "qwen3"},
    {"qwen3moe", "qwen3_moe", nullptr, "expert_count"},
    {"qwen35", "qwen3_5_text", describe_qwen3_5, qwen3_5_keys},
    {"qwen35moe", "qwen3_5_moe_text", describe_qwen3_5, qwen3_5_keys},
    {"gemma3", "gemma3_text", describe_gemma3, "rope.freq_base_swa", false, 6},
    {"gemma4", "gemma4_text", describe_gemma4,
     "expert_count rope.freq_base_swa attention.key_length_swa attention.shared_kv_layers", false,
     6},
    {"phi3", "phi3", nullptr, "rope.dimension_count"},
    {"gpt2", "gpt2"},
    {"gpt-oss", "gpt_oss", describe_stated_rope, "expert_count", false, 2},
    {"granite", "granite", describe_granite, granite_keys, true},
    {"granitemoe", "granitemoe", describe_granite, granite_keys, true},
    {"granitehybrid", "granitemoehybrid", describe_granite, granite_keys, true},
    {"lfm2", "lfm2", describe_lfm2},
    {"lfm2moe", "lfm2_moe", describe_lfm2, "expert_count"},
}};

}  // namespace

bool GgufArchitecture::follows(std::string_view key) const {
  return format_text(" {} ", followed).find(format_text(" {} ", key)) != std::string::npos;
}

const GgufArchitecture& find_gguf_architecture(const Gguf& file) {
  const std::string kind = file["general.type"].string_or("model");
  if (kind == "mmproj" || file["general.architecture"].string_or("") == "clip") {
    fail(
        ErrorCode::unsupported,
        "{}: this is an image projector, not a language model. Use the GGUF file that goes with it",
        file.name);
  }
  if (kind != "model") {
    fail(ErrorCode::unsupported, "{}: this is not a whole model, but has the type {}. {}",
         file.name, quote(kind),
         kind == "adapter" ? "Merge it into its base model first" : "Use the model's own file");
  }
  const std::string& name = file["general.architecture"].string();
  std::string known;
  for (const GgufArchitecture& architecture : gguf_architectures) {
    if (architecture.name == name) return architecture;
    known += format_text("{}{}", known.empty() ? "" : ", ", architecture.name);
  }
  fail(ErrorCode::unsupported, "{}: the architecture {} is not supported. Supported: {}", file.name,
       quote(name), known);
}

GgufKeys::GgufKeys(const Gguf& file)
    : file_(file),
      architecture_(find_gguf_architecture(file)),
      blocks_(size("block_count", max_layers)),
      layers_(blocks_ - size_or_zero("nextn_predict_layers", blocks_ - 1)) {}

std::string GgufKeys::full_name(std::string_view name) const {
  return format_text("{}.{}", architecture_.name, name);
}

std::size_t GgufKeys::size(std::string_view name, std::size_t most) const {
  return (*this)[name].integer(1, most);
}

std::size_t GgufKeys::size_or_zero(std::string_view name, std::size_t most) const {
  const JsonField field = (*this)[name];
  return field ? field.integer(0, most) : 0;
}

std::vector<std::size_t> GgufKeys::per_layer(std::string_view name, std::size_t most) const {
  const JsonField field = (*this)[name];
  std::vector<std::size_t> sizes(layers_);
  if (!field.is<Json::Array>()) {
    std::ranges::fill(sizes, field.integer(0, most));
    return sizes;
  }
  const std::vector<double> listed = file_.numbers(full_name(name));
  if (listed.size() != blocks_ && listed.size() != layers_) {
    fail(ErrorCode::corrupt, "{}: expected {} entries, one for each layer, found {}", field.where(),
         blocks_, listed.size());
  }
  for (std::size_t i = 0; i < layers_; ++i) {
    const Json entry = listed[i];
    sizes[i] = JsonField(entry, field.where()).integer(0, most);
  }
  return sizes;
}

/// The pattern is a list, or a period.
std::vector<bool> GgufKeys::window_layers() const {
  constexpr std::string_view name = "attention.sliding_window_pattern";
  const JsonField pattern = (*this)[name];
  std::vector<bool> slides(layers_);
  if (window() == 0) return slides;
  if (pattern.is<Json::Array>()) {
    const std::vector<std::size_t> listed = per_layer(name, 1);
    return {listed.begin(), listed.end()};
  }
  const std::size_t period = pattern ? pattern.integer(0, max_layers) : architecture_.window_period;
  for (std::size_t i = 0; i < layers_; ++i) slides[i] = period == 0 || (i + 1) % period != 0;
  return slides;
}

bool GgufKeys::has(std::size_t layer, std::string_view tensor) const {
  return file_.tensors.contains(format_text("blk.{}.{}", layer, tensor));
}

}  // namespace drywood
