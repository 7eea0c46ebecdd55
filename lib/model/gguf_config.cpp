#include "model/gguf_config.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.hpp"
#include "model/family.hpp"

namespace drywood {
namespace {

const std::string& gguf_architecture(const Gguf& file) {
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
  if (file.tensors.empty()) {
    fail(ErrorCode::unsupported,
         "{}: this file holds a vocabulary only. It can tokenize; to run, use a file with weights",
         file.name);
  }
  constexpr std::array<std::string_view, 8> known{"llama",  "smollm3", "qwen2", "qwen3",
                                                  "gemma3", "phi3",    "gpt2",  "granite"};
  const std::string& name = file["general.architecture"].string();
  if (std::find(known.begin(), known.end(), name) != known.end()) return name;
  std::string list;
  for (const std::string_view one : known) {
    list += format_text("{}{}", list.empty() ? "" : ", ", one);
  }
  fail(ErrorCode::unsupported, "{}: the architecture {} is not supported. Supported: {}", file.name,
       quote(name), list);
}

/// Values are checked here, so that a message can name the file's own key.
class GgufTranslator {
 public:
  GgufTranslator(const Gguf& file, const GgufVectorReader& read_vector)
      : file_(file), read_vector_(read_vector), architecture_(gguf_architecture(file)) {}

  ModelConfig translate() {
    refuse_other_features();
    add_shape();
    refuse_other_window_layers();
    if (architecture_ != "gpt2") add_rope();
    if (architecture_ == "gemma3") add_gemma3();
    if (architecture_ == "smollm3") add_layers_without_rope();
    if (architecture_ == "granite") add_granite();

    const Json json = std::move(config_);
    const JsonField config(json, file_.name);
    ModelConfig model = find_family(config).read_config(config);
    for (LayerSpec& layer : model.layers) {
      layer.attention.qkv_bias |= has("blk.0.attn_q.bias") || has("blk.0.attn_qkv.bias");
      layer.attention.output_bias |= has("blk.0.attn_output.bias");
      layer.ffn.bias |= has("blk.0.ffn_up.bias");
      override_scale("attention.scale", layer.attention.scale);
    }
    if (architecture_ != "gemma3") add_windows(model);
    override_scale("embedding_scale", model.embedding_scale);
    override_scale("final_logit_softcapping", model.logit_cap);
    Rope& rope = model.ropes[0];
    rope.scale *= positive_or(key("rope.scaling.attn_factor"), 1);
    if (has("rope_freqs.weight")) {
      const std::vector<float> by = divisors("rope_freqs.weight", rope.frequencies.size());
      for (std::size_t i = 0; i < by.size(); ++i) rope.frequencies[i] /= by[i];
    }
    // Granite's converter uses this key to say whether there is RoPE at all.
    if (architecture_ == "granite" && !key("rope.scaling.finetuned").boolean_or(true)) rope = {};
    check_config(model, file_.name);
    return model;
  }

 private:
  std::string key_name(std::string_view name) const {
    return format_text("{}.{}", architecture_, name);
  }
  JsonField key(std::string_view name) const { return file_[key_name(name)]; }
  bool has(std::string_view tensor) const { return file_.tensors.contains(tensor); }

  [[noreturn]] static void refuse(const JsonField& field) {
    fail(ErrorCode::unsupported, "{}: models that set this are not supported", field.where());
  }

  void refuse_other_features() const {
    for (const char* name :
         {"expert_count", "attn_logit_softcapping", "attention.max_alibi_bias",
          "attention.clamp_kqv", "attention.temperature_scale", "attention.shared_kv_layers",
          "pooling_type", "rope.scaling.yarn_log_multiplier", "rope.scaling.alpha"}) {
      if (key(name).number_or(0) != 0) refuse(key(name));
    }
    // llama.cpp takes 0 for "not set".
    const auto refuse_scale = [&](std::string_view name) {
      if (const double scale = key(name).number_or(0); scale != 0 && scale != 1) refuse(key(name));
    };
    refuse_scale("attention.output_scale");
    if (architecture_ != "granite") {
      for (const char* name : {"logit_scale", "residual_scale"}) refuse_scale(name);
    }
    for (const char* name : {"use_parallel_residual", "swin_norm"}) {
      if (key(name).boolean_or(false)) refuse(key(name));
    }
    if (!key("attention.causal").boolean_or(true)) refuse(key("attention.causal"));
    if (key("rope.dimension_sections")) refuse(key("rope.dimension_sections"));
    const JsonField blend = key("rope.scaling.yarn_ext_factor");  // Below 0 asks for the default.
    if (blend.number_or(1) != 1 && blend.number() >= 0) refuse(blend);
  }

  /// Layers with a window have the geometry of the others, and only in Gemma 3 their own RoPE.
  void refuse_other_window_layers() const {
    for (const char* name :
         {"attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count_swa"}) {
      if (size_or(key(name), max_hidden, head_size_) != head_size_) refuse(key(name));
    }
    const JsonField base = key("rope.freq_base_swa");
    if (architecture_ != "gemma3" && base && window_size() != 0 &&
        base.number() != key("rope.freq_base").number_or(10000)) {
      refuse(base);
    }
  }

  void override_scale(std::string_view name, float& value) const {
    if (key(name).number_or(0) != 0) value = positive_float(key(name));
  }

  void add_shape() {
    const bool gpt2 = architecture_ == "gpt2";
    const auto add = [&](const char* usual, const char* for_gpt2, std::size_t value) {
      config_.emplace_back(gpt2 ? for_gpt2 : usual, size_to_json(value));
      return value;
    };
    const auto required = [&](const char* name, std::size_t most) {
      return key(name).integer(1, most);
    };
    config_.emplace_back("model_type", architecture_ == "gemma3" ? "gemma3_text" : architecture_);
    layers_ = add("num_hidden_layers", "n_layer", required("block_count", max_layers));
    hidden_ = add("hidden_size", "n_embd", required("embedding_length", max_hidden));
    heads_ = add("num_attention_heads", "n_head", required("attention.head_count", max_heads));
    add("intermediate_size", "n_inner", required("feed_forward_length", max_ffn));
    add("max_position_embeddings", "n_positions", required("context_length", max_context));
    head_size_ = size_or(key("attention.key_length"), max_hidden, hidden_ / heads_);
    if (head_size_ == 0) key("embedding_length").expected("at least one channel for each head");
    if (const JsonField values = key("attention.value_length");
        size_or(values, max_hidden, head_size_) != head_size_) {
      fail(ErrorCode::unsupported, "{}: expected {}, as for keys; another size is not supported",
           values.where(), head_size_);
    }
    config_.emplace_back("head_dim", size_to_json(head_size_));
    config_.emplace_back("num_key_value_heads", size_to_json(kv_heads()));
    config_.emplace_back(gpt2 ? "layer_norm_epsilon" : "rms_norm_eps",
                         double{positive_float(key(gpt2 ? "attention.layer_norm_epsilon"
                                                        : "attention.layer_norm_rms_epsilon"))});
    // Many files do not state the vocabulary's size. A missing embedding is reported with the
    // weights.
    const auto embedding = file_.tensors.find("token_embd.weight");
    const std::size_t rows = embedding != file_.tensors.end() ? embedding->second.shape.front() : 1;
    config_.emplace_back("vocab_size", size_to_json(rows));
    config_.emplace_back("tie_word_embeddings", !has("output.weight"));
  }

  /// Files of hybrid families list a count for each layer, even if all layers have attention.
  std::size_t kv_heads() const {
    const JsonField field = key("attention.head_count_kv");
    if (!field.is<Json::Array>()) return size_or(field, max_heads, heads_);
    const std::vector<double> counts = one_for_each_layer("attention.head_count_kv");
    if (std::ranges::any_of(counts, [&](double count) { return count != counts[0]; })) {
      fail(ErrorCode::unsupported, "{}: layers with different counts are not supported",
           field.where());
    }
    const Json count = counts[0];
    return JsonField(count, field.where()).integer(1, max_heads);
  }

  std::vector<float> divisors(const std::string& tensor, std::size_t pairs) const {
    std::vector<float> values = read_vector_(tensor, pairs);
    if (std::all_of(values.begin(), values.end(), [](float x) { return x > 0; })) return values;
    fail(ErrorCode::corrupt, "{}: tensor {}: expected numbers above 0", file_.name, quote(tensor));
  }

  void add_rope() {
    config_.emplace_back("rope_theta", double{positive_or(key("rope.freq_base"), 10000)});
    const std::size_t channels = size_or(key("rope.dimension_count"), head_size_, head_size_);
    if (channels % 2 != 0 || (channels != head_size_ && architecture_ != "phi3")) {
      fail(ErrorCode::unsupported, "{}: rotating {} of a head's {} channels is not supported",
           key("rope.dimension_count").where(), channels, head_size_);
    }
    if (channels != head_size_) {
      // The family rounds the number of channels down, so half a channel is added to be safe.
      config_.emplace_back("partial_rotary_factor",
                           (static_cast<double>(channels) + 0.5) / static_cast<double>(head_size_));
    }
    config_.emplace_back("rope_scaling", rope_scaling(channels / 2));
  }

  Json::Object rope_scaling(std::size_t pairs) const {
    const JsonField type = key("rope.scaling.type");
    const std::string kind = type.string_or("linear");
    const JsonField factor =
        key(key("rope.scaling.factor") ? "rope.scaling.factor" : "rope.scale_linear");
    const auto original = [&] {
      const JsonField stated = key("rope.scaling.original_context_length");
      return size_to_json((stated ? stated : key("context_length")).integer(1, max_context));
    };
    if (kind == "longrope" || has("rope_factors_long.weight")) {
      const auto list = [&](const char* tensor) {
        Json::Array items;
        for (const float value : divisors(tensor, pairs)) items.emplace_back(double{value});
        return items;
      };
      return {{"rope_type", "longrope"},
              {"short_factor", list("rope_factors_short.weight")},
              {"long_factor", list("rope_factors_long.weight")},
              {"original_max_position_embeddings", original()},
              {"attention_factor", 1.0}};  // The file's factor is applied later.
    }
    if (kind != "none" && kind != "linear" && (kind != "yarn" || architecture_ == "phi3")) {
      fail(ErrorCode::unsupported,
           "{}: {} is not supported. Supported: none, linear, longrope, and yarn outside phi3",
           type.where(), quote(kind));
    }
    if (kind == "none" || factor.number_or(0) == 0) return {};
    Json::Object scaling{{"rope_type", kind},
                         {"factor", double{positive_float(factor)}},
                         {"original_max_position_embeddings", original()},
                         {"truncate", key("rope.scaling.yarn_truncate").boolean_or(true)}};
    const auto copy = [&](const char* to, const char* from) {
      if (key(from)) scaling.emplace_back(to, double{positive_float(key(from))});
    };
    copy("beta_fast", "rope.scaling.yarn_beta_fast");
    copy("beta_slow", "rope.scaling.yarn_beta_slow");
    copy("attention_factor", "rope.scaling.yarn_attn_factor");
    return scaling;
  }

  /// 0 if there is none.
  std::size_t window_size() const {
    const JsonField field = key("attention.sliding_window");
    return field ? field.integer(0, UINT32_MAX) : 0;
  }

  std::vector<double> one_for_each_layer(std::string_view name) const {
    std::vector<double> values = file_.numbers(key_name(name));
    if (values.size() == layers_) return values;
    fail(ErrorCode::corrupt, "{}: expected {} entries, one for each layer, found {}",
         key(name).where(), layers_, values.size());
  }

  void add_gemma3() {
    config_.emplace_back("sliding_window",
                         window_size() == 0 ? Json() : size_to_json(window_size()));
    config_.emplace_back("rope_local_base_freq",
                         double{positive_or(key("rope.freq_base_swa"), 1e4F)});
    // Unless attention.scale says otherwise. Only the 27B model, with its 62 layers, does not use
    // the size of a head.
    config_.emplace_back("query_pre_attn_scalar",
                         size_to_json(layers_ == 62 ? hidden_ / heads_ : head_size_));
    Json::Array types;
    for (const bool slides : window_layers(6)) {
      types.emplace_back(slides ? "sliding_attention" : "full_attention");
    }
    config_.emplace_back("layer_types", std::move(types));
  }

  /// The pattern is a list, or a period whose last layer has no window. A period of 0 spares none.
  std::vector<bool> window_layers(std::size_t default_period) const {
    constexpr std::string_view pattern = "attention.sliding_window_pattern";
    std::vector<bool> slides(layers_);
    if (window_size() == 0) return slides;
    if (key(pattern).is<Json::Array>()) {
      const std::vector<double> listed = one_for_each_layer(pattern);
      for (std::size_t i = 0; i < layers_; ++i) slides[i] = listed[i] != 0;
      return slides;
    }
    const std::size_t period = key(pattern) ? key(pattern).integer(0, max_layers) : default_period;
    for (std::size_t i = 0; i < layers_; ++i) slides[i] = period == 0 || (i + 1) % period != 0;
    return slides;
  }

  void add_windows(ModelConfig& model) const {
    const std::vector<bool> slides = window_layers(0);
    const std::size_t size = window_size();
    for (std::size_t i = 0; i < layers_; ++i) {
      model.layers[i].attention.window = slides[i] && size < model.context ? size : 0;
    }
  }

  /// The scales of attention and of the embeddings are read as for every architecture.
  void add_granite() {
    const auto add = [&](const char* to, const char* from) {
      if (key(from).number_or(0) != 0) config_.emplace_back(to, double{positive_float(key(from))});
    };
    add("residual_multiplier", "residual_scale");
    add("logits_scaling", "logit_scale");
    config_.emplace_back("attention_multiplier", 1 / std::sqrt(static_cast<double>(head_size_)));
  }

  void add_layers_without_rope() {
    if (!key("attention.rope_pattern")) return;
    Json::Array list;
    for (const double uses_rope : one_for_each_layer("attention.rope_pattern")) {
      list.push_back(size_to_json(uses_rope != 0 ? 1 : 0));
    }
    config_.emplace_back("no_rope_layers", std::move(list));
  }

  const Gguf& file_;
  const GgufVectorReader& read_vector_;
  const std::string& architecture_;
  Json::Object config_;
  std::size_t layers_ = 0;
  std::size_t hidden_ = 0;
  std::size_t heads_ = 0;
  std::size_t head_size_ = 0;
};

}  // namespace

ModelConfig read_gguf_config(const Gguf& file, const GgufVectorReader& read_vector) {
  return GgufTranslator(file, read_vector).translate();
}

}  // namespace drywood
