#include "model/gguf_config.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "model/family.hpp"
#include "model/gguf_architectures.hpp"

namespace drywood {
namespace {

/// Values are checked here, so that a message can name the file's own key.
class GgufTranslator {
 public:
  GgufTranslator(const Gguf& file, const GgufVectorReader& read_vector)
      : file_(file), read_vector_(read_vector), keys_(file), architecture_(keys_.architecture()) {}

  ModelConfig translate() {
    refuse_other_features();
    add_shape();
    add_experts();
    refuse_other_window_layers();
    if (!is("gpt2")) add_rope();
    if (architecture_.describe != nullptr) architecture_.describe(keys_, config_);

    const JsonField config(config_, file_.name);
    ModelConfig model = find_family(config).read_config(config);
    for (std::size_t i = 0; i < model.layers.size(); ++i) adjust_layer(i, model.layers[i]);
    if (!architecture_.follows("rope.freq_base_swa")) set_windows(model);
    override_scale("embedding_scale", model.embedding_scale);
    override_scale("final_logit_softcapping", model.logit_cap);
    adjust_rope(model.ropes[0]);
    check_config(model, file_.name);
    return model;
  }

 private:
  JsonField key(std::string_view name) const { return keys_[name]; }
  bool is(std::string_view name) const { return architecture_.name == name; }
  bool has(std::string_view tensor) const { return file_.tensors.contains(tensor); }

  [[noreturn]] static void refuse(const JsonField& field) {
    fail(ErrorCode::unsupported, "{}: models that set this are not supported", field.where());
  }
  void refuse_unless_followed(std::string_view name) const {
    if (!architecture_.follows(name)) refuse(key(name));
  }

  void refuse_other_features() const {
    for (const char* name :
         {"expert_count", "attn_logit_softcapping", "attention.max_alibi_bias",
          "attention.clamp_kqv", "attention.temperature_scale", "attention.shared_kv_layers",
          "pooling_type", "rope.scaling.yarn_log_multiplier", "rope.scaling.alpha"}) {
      if (key(name).number_or(0) != 0) refuse_unless_followed(name);
    }
    // llama.cpp takes 0 for "not set".
    for (const char* name :
         {"attention.output_scale", "logit_scale", "residual_scale", "expert_group_count"}) {
      if (const double value = key(name).number_or(0); value != 0 && value != 1) {
        refuse_unless_followed(name);
      }
    }
    for (const char* name : {"use_parallel_residual", "swin_norm"}) {
      if (key(name).boolean_or(false)) refuse(key(name));
    }
    if (!key("attention.causal").boolean_or(true)) refuse(key("attention.causal"));
    if (key("rope.dimension_sections")) refuse_unless_followed("rope.dimension_sections");
    const JsonField blend = key("rope.scaling.yarn_ext_factor");  // Below 0 asks for the default.
    if (blend.number_or(1) != 1 && blend.number() >= 0) refuse(blend);
    // The weights of such a file expect rotated inputs.
    if (const JsonField rotated = file_["prism.hadamard.version"]) refuse(rotated);
  }

  /// Outside Gemma, layers with a window have the geometry and the RoPE of the others.
  void refuse_other_window_layers() const {
    constexpr std::string_view length = "attention.key_length_swa";
    const std::size_t size = size_or(key(length), max_hidden, head_size_);
    if (size != head_size_) refuse_unless_followed(length);
    for (const char* name : {"attention.value_length_swa", "rope.dimension_count_swa"}) {
      if (size_or(key(name), max_hidden, size) != size) refuse(key(name));
    }
    const JsonField base = key("rope.freq_base_swa");
    if (base && keys_.window() != 0 && base.number() != key("rope.freq_base").number_or(10000)) {
      refuse_unless_followed("rope.freq_base_swa");
    }
  }

  void override_scale(std::string_view name, float& value) const {
    if (key(name).number_or(0) != 0) value = positive_float(key(name));
  }

  /// For a key that may have a list, whose entries `adjust_layer` follows.
  std::size_t largest(std::string_view name, std::size_t most) const {
    const std::size_t value = std::ranges::max(keys_.per_layer(name, most));
    if (value == 0) key(name).reject("expected a number above 0");
    return value;
  }

  void add_shape() {
    const bool gpt2 = is("gpt2");
    const auto add = [&](const char* usual, const char* for_gpt2, std::size_t value) {
      config_.add(gpt2 ? for_gpt2 : usual, value);
      return value;
    };
    config_.add("model_type", architecture_.model_type);
    add("num_hidden_layers", "n_layer", keys_.layers());
    hidden_ = add("hidden_size", "n_embd", keys_.size("embedding_length", max_hidden));
    heads_ = add("num_attention_heads", "n_head", keys_.size("attention.head_count", max_heads));
    // A mixture need not have a dense network.
    const bool dense = key("feed_forward_length") || !key("expert_feed_forward_length");
    add("intermediate_size", "n_inner",
        largest(dense ? "feed_forward_length" : "expert_feed_forward_length", max_ffn));
    add("max_position_embeddings", "n_positions", keys_.size("context_length", max_context));
    head_size_ = size_or(key("attention.key_length"), max_hidden, unstated_head_size());
    if (head_size_ == 0) key("embedding_length").expected("at least one channel for each head");
    if (const JsonField values = key("attention.value_length");
        size_or(values, max_hidden, head_size_) != head_size_) {
      fail(ErrorCode::unsupported, "{}: expected {}, as for keys; another size is not supported",
           values.where(), head_size_);
    }
    config_.add("head_dim", head_size_);
    config_.add("num_key_value_heads",
                key(kv_heads_key) ? largest(kv_heads_key, max_heads) : heads_);
    config_.add(gpt2 ? "layer_norm_epsilon" : "rms_norm_eps",
                double{positive_float(key(gpt2 ? "attention.layer_norm_epsilon"
                                               : "attention.layer_norm_rms_epsilon"))});
    // Many files do not state the vocabulary's size. A missing embedding is reported with the
    // weights.
    const auto embedding = file_.tensors.find("token_embd.weight");
    config_.add("vocab_size", embedding != file_.tensors.end() ? embedding->second.shape[0] : 1);
    config_.add("tie_word_embeddings", !has("output.weight"));
  }

  /// Granite's converter drops the size of a head, even where it is not the usual one.
  std::size_t unstated_head_size() const {
    for (std::size_t i = 0; i < keys_.layers(); ++i) {
      const auto output = file_.tensors.find(format_text("blk.{}.attn_output.weight", i));
      if (output != file_.tensors.end()) return output->second.shape.back() / heads_;
    }
    return hidden_ / heads_;
  }

  void add_experts() {
    const std::size_t count = keys_.size_or_zero("expert_count", max_experts);
    if (count == 0) return;
    config_.add("num_experts", count);
    config_.add("num_experts_per_tok", keys_.size("expert_used_count", count));
    if (key("expert_feed_forward_length")) {
      config_.add("moe_intermediate_size", largest("expert_feed_forward_length", max_ffn));
    }
  }

  /// Follows what any architecture's file can say about a layer.
  void adjust_layer(std::size_t index, LayerSpec& layer) const {
    const auto has_bias = [&](std::string_view tensor) {
      return keys_.has(index, format_text("{}.bias", tensor));
    };
    const auto follow_list = [&](std::string_view name, std::size_t most, std::size_t& size) {
      if (size == 0 || !key(name).is<Json::Array>()) return;
      size = keys_.per_layer(name, most)[index];
      if (size == 0) key(name).reject(format_text("expected a number above 0 for layer {}", index));
    };
    if (layer.is_recurrent()) {
      RecurrentSpec& spec = layer.recurrent;
      spec.bias = has_bias("ssm_in");
      spec.convolution_bias = has_bias("ssm_conv1d");
      spec.tiled_heads = layer.mixer == Mixer::gated_delta && spec.value_heads != spec.key_heads;
    } else {
      AttentionSpec& spec = layer.attention;
      follow_list(kv_heads_key, max_heads, spec.kv_heads);
      spec.qkv_bias = has_bias("attn_q") || has_bias("attn_qkv");
      spec.output_bias = has_bias("attn_output");
      override_scale("attention.scale", spec.scale);
      override_scale("attention.temperature_scale", spec.query_growth);
      if (spec.query_growth != 0) spec.query_period = original_context();
    }
    follow_list("feed_forward_length", max_ffn, layer.ffn.width);
    layer.ffn.bias |= has_bias("ffn_up");

    ExpertsSpec& experts = layer.experts;
    if (experts.count == 0) return;
    override_scale("expert_weights_scale", experts.scale);
    experts.unnormalized = !key("expert_weights_norm").boolean_or(true);
    const std::size_t gating = keys_.size_or_zero("expert_gating_func", UINT32_MAX);
    if (gating != 0 && gating != (experts.sigmoid ? 2 : 1)) refuse(key("expert_gating_func"));
  }

  void set_windows(ModelConfig& model) const {
    const std::vector<bool> slides = keys_.window_layers();
    const std::size_t size = keys_.window();
    for (std::size_t i = 0; i < slides.size(); ++i) {
      model.layers[i].attention.window = slides[i] && size < model.context ? size : 0;
    }
  }

  std::vector<float> divisors(const std::string& tensor, std::size_t pairs) const {
    std::vector<float> values = read_vector_(tensor, pairs);
    if (std::all_of(values.begin(), values.end(), [](float x) { return x > 0; })) return values;
    fail(ErrorCode::corrupt, "{}: tensor {}: expected numbers above 0", file_.name, quote(tensor));
  }

  std::size_t original_context() const {
    return size_or(key("rope.scaling.original_context_length"), max_context,
                   keys_.size("context_length", max_context));
  }

  void add_rope() {
    config_.add("rope_theta", double{positive_or(key("rope.freq_base"), 10000)});
    const JsonField count = key("rope.dimension_count");
    // Where the converter drops the size of a head, it works this key out from the usual size.
    const bool whole = !count || (!key("attention.key_length") && !is("phi3") &&
                                  count.integer(1, max_hidden) == hidden_ / heads_);
    const std::size_t channels = whole ? head_size_ : count.integer(1, head_size_);
    const bool partial = architecture_.follows("rope.dimension_count");
    if (channels % 2 != 0 || (channels != head_size_ && !partial)) {
      fail(ErrorCode::unsupported, "{}: rotating {} of a head's {} channels is not supported",
           count.where(), channels, head_size_);
    }
    // The family rounds the number of channels down, so half a channel is added to be safe.
    config_.add(
        "partial_rotary_factor",
        std::min((static_cast<double>(channels) + 0.5) / static_cast<double>(head_size_), 1.0));
    config_.add("rope_scaling", rope_scaling(channels / 2));
  }

  Json::Object rope_scaling(std::size_t pairs) const {
    const JsonField type = key("rope.scaling.type");
    const std::string kind = type.string_or("linear");
    const JsonField factor =
        key(key("rope.scaling.factor") ? "rope.scaling.factor" : "rope.scale_linear");
    if (kind == "longrope" || has("rope_factors_long.weight")) {
      const auto list = [&](const char* tensor) {
        Json::Array items;
        for (const float value : divisors(tensor, pairs)) items.emplace_back(double{value});
        return items;
      };
      return {{"rope_type", "longrope"},
              {"short_factor", list("rope_factors_short.weight")},
              {"long_factor", list("rope_factors_long.weight")},
              {"original_max_position_embeddings", original_context()},
              {"attention_factor", 1.0}};  // The file's factor is applied later.
    }
    if (kind != "none" && kind != "linear" && (kind != "yarn" || is("phi3"))) {
      fail(ErrorCode::unsupported,
           "{}: {} is not supported. Supported: none, linear, longrope, and yarn outside phi3",
           type.where(), quote(kind));
    }
    if (kind == "none" || factor.number_or(0) == 0) return {};
    Json::Object scaling{
        {"rope_type", kind},
        {"factor", double{positive_float(factor)}},
        {"original_max_position_embeddings", original_context()},
        {"truncate", key("rope.scaling.yarn_truncate").boolean_or(!is("gpt-oss"))}};
    const auto copy = [&](const char* to, const char* from) {
      if (key(from)) scaling.emplace_back(to, double{positive_float(key(from))});
    };
    copy("beta_fast", "rope.scaling.yarn_beta_fast");
    copy("beta_slow", "rope.scaling.yarn_beta_slow");
    copy("attention_factor", "rope.scaling.yarn_attn_factor");
    if (const double under = key("rope.scaling.yarn_log_multiplier").number_or(0); under != 0) {
      scaling.insert(scaling.end(), {{"mscale", 1.0}, {"mscale_all_dim", under}});
    }
    return scaling;
  }

  void adjust_rope(Rope& rope) const {
    rope.scale *= positive_or(key("rope.scaling.attn_factor"), 1);
    if (has("rope_freqs.weight")) {
      const std::vector<float> by = divisors("rope_freqs.weight", rope.frequencies.size());
      // Gemma 4's converter writes 1e30 for the pairs that stand still.
      for (std::size_t i = 0; i < by.size(); ++i) {
        rope.frequencies[i] = by[i] < 1e30F ? rope.frequencies[i] / by[i] : 0;
      }
    }
    // Granite's converter uses this key to say whether there is RoPE at all.
    constexpr std::string_view used = "rope.scaling.finetuned";
    if (architecture_.follows(used) && !key(used).boolean_or(true)) rope = {};
  }

  static constexpr std::string_view kv_heads_key = "attention.head_count_kv";

  const Gguf& file_;
  const GgufVectorReader& read_vector_;
  GgufKeys keys_;
  const GgufArchitecture& architecture_;
  Json config_;
  std::size_t hidden_ = 0;
  std::size_t heads_ = 0;
  std::size_t head_size_ = 0;
};

}  // namespace

ModelConfig read_gguf_config(const Gguf& file, const GgufVectorReader& read_vector) {
  return GgufTranslator(file, read_vector).translate();
}

}  // namespace drywood
