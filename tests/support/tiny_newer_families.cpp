// The tensors of the families with experts, recurrent layers or shared keys and values, under the
// names that their publishers use.
#include "support/tiny_weights.hpp"

namespace drywood::test {
namespace {

class NewerWeights {
 public:
  NewerWeights(TinyWeights& weights, const TinyConfig& tiny, const JsonField& text)
      : weights_(weights), c_(tiny), text_(text) {}

  bool add() {
    const std::string& family = c_.family;
    const auto layer = family.starts_with("granitemoe") ? &NewerWeights::granite
                       : family == "qwen3_moe"          ? &NewerWeights::qwen3_moe
                       : family.starts_with("qwen3_5")  ? &NewerWeights::qwen3_5
                       : family.starts_with("lfm2")     ? &NewerWeights::lfm2
                       : family == "gemma4_text"        ? &NewerWeights::gemma4
                       : family == "gpt_oss"            ? &NewerWeights::gpt_oss
                                                        : nullptr;
    if (layer == nullptr) return false;
    const std::string root = c_.wrapper.empty() ? "model." : "model.language_model.";
    weights_.add(root + "embed_tokens.weight", c_.vocabulary, c_.hidden, 1.0F / 256);
    for (index_ = 0; index_ < c_.layers; ++index_) {
      prefix_ = format_text("{}layers.{}.", root, index_);
      (this->*layer)();
    }
    prefix_ = root;
    norm(family.starts_with("lfm2") ? "embedding_norm" : "norm", c_.hidden);
    if (const std::size_t width = size("hidden_size_per_layer_input"); width != 0) {
      linear("embed_tokens_per_layer", c_.vocabulary, c_.layers * width);
      linear("per_layer_model_projection", c_.layers * width, c_.hidden);
      norm("per_layer_projection_norm", width);
    }
    if (!c_.tied) weights_.add("lm_head.weight", c_.vocabulary, c_.hidden, 1.0F / 256);
    return true;
  }

 private:
  std::size_t size(const char* key) const { return text_[key] ? text_[key].integer(0, 4096) : 0; }
  bool flag(const char* key) const { return text_[key].boolean_or(false); }
  bool is(std::string_view type) const {
    return text_["layer_types"] && text_["layer_types"].items()[index_].string() == type;
  }

  void tensor(const std::string& name, const std::vector<std::size_t>& shape,
              float step = 1.0F / 512, float offset = 0) {
    weights_.add(prefix_ + name, shape, step, offset);
  }
  void norm(const std::string& name, std::size_t width) {
    const bool less_one = c_.family.starts_with("qwen3_5") && name != "linear_attn.norm";
    tensor(name + ".weight", {width}, less_one ? 1.0F / 256 : 1.0F / 64, less_one ? 0 : 1);
  }
  void linear(const std::string& name, std::size_t rows, std::size_t columns, bool bias = false) {
    tensor(name + ".weight", {rows, columns});
    if (bias) tensor(name + ".bias", {rows}, 1.0F / 256);
  }
  void convolution(const std::string& name, std::size_t channels, std::size_t taps, bool bias) {
    tensor(name + ".weight", {channels, 1, taps}, 1.0F / 128);
    if (bias) tensor(name + ".bias", {channels}, 1.0F / 256);
  }
  /// Some heads forget within a few tokens, and others remember for hundreds.
  void decays(const std::string& module, std::size_t heads) {
    tensor(module + ".dt_bias", {heads}, 1.0F / 128);
    tensor(module + ".A_log", {heads}, 1.0F / 16, -3);
  }
  void mlp(const std::string& module, std::size_t width) {
    const bool numbered = c_.family.starts_with("lfm2");
    linear(module + (numbered ? ".w1" : ".gate_proj"), width, c_.hidden);
    linear(module + (numbered ? ".w3" : ".up_proj"), width, c_.hidden);
    linear(module + (numbered ? ".w2" : ".down_proj"), c_.hidden, width);
  }
  void separate_experts(const std::string& module) {
    linear(module + ".gate", size("num_experts"), c_.hidden);
    for (std::size_t e = 0; e < size("num_experts"); ++e) {
      mlp(format_text("{}.experts.{}", module, e), size("moe_intermediate_size"));
    }
  }
  void stacked_experts(const std::string& module) {
    const std::size_t width = size("moe_intermediate_size");
    tensor(module + ".gate_up_proj", {size("num_experts"), 2 * width, c_.hidden});
    tensor(module + ".down_proj", {size("num_experts"), c_.hidden, width});
  }
  void attention(const char* output = "o_proj", std::size_t query_parts = 1) {
    const std::size_t queries = c_.heads * c_.head_size;
    linear("self_attn.q_proj", query_parts * queries, c_.hidden, c_.bias);
    linear("self_attn.k_proj", c_.kv_heads * c_.head_size, c_.hidden, c_.bias);
    linear("self_attn.v_proj", c_.kv_heads * c_.head_size, c_.hidden, c_.bias);
    linear(std::string("self_attn.") + output, c_.hidden, queries, c_.bias);
  }
  void head_norms(const std::string& suffix = "_norm") {
    norm("self_attn.q" + suffix, c_.head_size);
    norm("self_attn.k" + suffix, c_.head_size);
  }

  void granite() {
    norm("input_layernorm", c_.hidden);
    if (is("mamba")) {
      const std::size_t heads = size("mamba_n_heads");
      const std::size_t width = size("mamba_expand") * c_.hidden;
      const std::size_t channels = width + 2 * size("mamba_n_groups") * size("mamba_d_state");
      linear("mamba.in_proj", width + channels + heads, c_.hidden, flag("mamba_proj_bias"));
      convolution("mamba.conv1d", channels, 4, true);
      decays("mamba", heads);
      tensor("mamba.D", {heads}, 1.0F / 128);
      norm("mamba.norm", width);
      linear("mamba.out_proj", c_.hidden, width, flag("mamba_proj_bias"));
    } else {
      attention();
    }
    norm("post_attention_layernorm", c_.hidden);
    if (const std::size_t width = size("shared_intermediate_size"); width != 0) {
      linear("shared_mlp.input_linear", 2 * width, c_.hidden);
      linear("shared_mlp.output_linear", c_.hidden, width);
    }
    if (const std::size_t count = size("num_local_experts"); count != 0) {
      linear("block_sparse_moe.router.layer", count, c_.hidden);
      tensor("block_sparse_moe.input_linear.weight", {count, 2 * c_.ffn, c_.hidden});
      tensor("block_sparse_moe.output_linear.weight", {count, c_.hidden, c_.ffn});
    }
  }

  void qwen3_moe() {
    norm("input_layernorm", c_.hidden);
    attention();
    head_norms();
    norm("post_attention_layernorm", c_.hidden);
    index_ == 1 && text_["mlp_only_layers"] ? mlp("mlp", c_.ffn) : separate_experts("mlp");
  }

  void qwen3_5() {
    norm("input_layernorm", c_.hidden);
    if (is("linear_attention")) {
      const std::size_t heads = size("linear_num_value_heads");
      const std::size_t width = heads * size("linear_value_head_dim");
      const std::size_t channels =
          width + 2 * size("linear_num_key_heads") * size("linear_key_head_dim");
      linear("linear_attn.in_proj_qkv", channels, c_.hidden);
      linear("linear_attn.in_proj_z", width, c_.hidden);
      linear("linear_attn.in_proj_a", heads, c_.hidden);
      linear("linear_attn.in_proj_b", heads, c_.hidden);
      convolution("linear_attn.conv1d", channels, 4, false);
      decays("linear_attn", heads);
      norm("linear_attn.norm", size("linear_value_head_dim"));
      linear("linear_attn.out_proj", c_.hidden, width);
    } else {
      attention("o_proj", 2);
      head_norms();
    }
    norm("post_attention_layernorm", c_.hidden);
    if (size("num_experts") == 0) return mlp("mlp", c_.ffn);
    linear("mlp.gate", size("num_experts"), c_.hidden);
    stacked_experts("mlp.experts");
    mlp("mlp.shared_expert", size("shared_expert_intermediate_size"));
    linear("mlp.shared_expert_gate", 1, c_.hidden);
  }

  void lfm2() {
    norm("operator_norm", c_.hidden);
    if (is("conv")) {
      linear("conv.in_proj", 3 * c_.hidden, c_.hidden, flag("conv_bias"));
      convolution("conv.conv", c_.hidden, size("conv_L_cache"), flag("conv_bias"));
      linear("conv.out_proj", c_.hidden, c_.hidden, flag("conv_bias"));
    } else {
      attention("out_proj");
      head_norms("_layernorm");
    }
    norm("ffn_norm", c_.hidden);
    if (size("num_experts") == 0 || index_ < size("num_dense_layers")) {
      return mlp("feed_forward", c_.ffn);
    }
    separate_experts("feed_forward");
    tensor("feed_forward.expert_bias", {size("num_experts")}, 1.0F / 1024);
  }

  /// Like the published checkpoints, it keeps the unused projections of layers that share.
  void gemma4() {
    const bool full = is("full_attention");
    const bool keys_as_values = full && flag("attention_k_eq_v");
    const bool shares = index_ >= c_.layers - size("num_kv_shared_layers");
    const std::size_t head = full ? size("global_head_dim") : c_.head_size;
    const std::size_t kv_heads = keys_as_values ? size("num_global_key_value_heads") : c_.kv_heads;
    for (const char* name : {"input", "post_attention", "pre_feedforward", "post_feedforward"}) {
      norm(std::string(name) + "_layernorm", c_.hidden);
    }
    linear("self_attn.q_proj", c_.heads * head, c_.hidden);
    linear("self_attn.k_proj", kv_heads * head, c_.hidden);
    if (!keys_as_values) linear("self_attn.v_proj", kv_heads * head, c_.hidden);
    linear("self_attn.o_proj", c_.hidden, c_.heads * head);
    // Scores are not scaled down, so these gains keep the softmax from picking one position.
    tensor("self_attn.q_norm.weight", {head}, 1.0F / 256, 0.25F);
    tensor("self_attn.k_norm.weight", {head}, 1.0F / 256, 0.25F);
    mlp("mlp", shares && flag("use_double_wide_mlp") ? 2 * c_.ffn : c_.ffn);
    tensor("layer_scalar", {1}, 1.0F / 128, 0.75F);
    if (const std::size_t width = size("hidden_size_per_layer_input"); width != 0) {
      linear("per_layer_input_gate", width, c_.hidden);
      linear("per_layer_projection", c_.hidden, width);
      norm("post_per_layer_input_norm", c_.hidden);
    }
    if (!flag("enable_moe_block")) return;
    linear("router.proj", size("num_experts"), c_.hidden);
    tensor("router.scale", {c_.hidden}, 1.0F / 16, 8);
    tensor("router.per_expert_scale", {size("num_experts")}, 1.0F / 64, 1);
    stacked_experts("experts");
    for (const char* name : {"post_feedforward_layernorm_1", "pre_feedforward_layernorm_2",
                             "post_feedforward_layernorm_2"}) {
      norm(name, c_.hidden);
    }
  }

  /// The experts' inputs are large enough to reach the limits of their activation.
  void gpt_oss() {
    const std::size_t count = size("num_local_experts");
    norm("input_layernorm", c_.hidden);
    attention();
    tensor("self_attn.sinks", {c_.heads}, 1.0F / 32);
    norm("post_attention_layernorm", c_.hidden);
    linear("mlp.router", count, c_.hidden, true);
    tensor("mlp.experts.gate_up_proj", {count, c_.hidden, 2 * c_.ffn}, 1.0F / 128);
    tensor("mlp.experts.gate_up_proj_bias", {count, 2 * c_.ffn}, 1.0F / 256);
    tensor("mlp.experts.down_proj", {count, c_.ffn, c_.hidden}, 1.0F / 8192);
    tensor("mlp.experts.down_proj_bias", {count, c_.hidden}, 1.0F / 256);
  }

  TinyWeights& weights_;
  const TinyConfig& c_;
  const JsonField& text_;
  std::size_t index_ = 0;
  std::string prefix_;
};

}  // namespace

bool add_newer_weights(TinyWeights& weights, const TinyConfig& tiny, const JsonField& text) {
  return NewerWeights(weights, tiny, text).add();
}

}  // namespace drywood::test
