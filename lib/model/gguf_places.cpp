#include "model/gguf_places.hpp"

#include "base/error.hpp"
#include "model/families/common.hpp"

namespace drywood {
namespace {

// A role may be listed more than once. A name that ends in a dot gets no suffix.
constexpr RoleNames::value_type gguf_roles[] = {{"embedding", "token_embd"},
                                                {"positions", "position_embd"},
                                                {"layer_embeddings", "per_layer_token_embd"},
                                                {"attention_norm", "attn_norm"},
                                                {"query", "attn_q"},
                                                {"mixer_gate", "attn_q"},
                                                {"key", "attn_k"},
                                                {"value", "attn_v"},
                                                {"query_norm", "attn_q_norm"},
                                                {"key_norm", "attn_k_norm"},
                                                {"sinks", "attn_sinks"},
                                                {"output", "attn_output"},
                                                {"post_attention_norm", "post_attention_norm"},
                                                {"ffn_norm", "ffn_norm"},
                                                {"gate", "ffn_gate"},
                                                {"gate", "ffn_gate_shexp"},
                                                {"up", "ffn_up"},
                                                {"up", "ffn_up_shexp"},
                                                {"down", "ffn_down"},
                                                {"down", "ffn_down_shexp"},
                                                {"shared_gate", "ffn_gate_inp_shexp"},
                                                {"router", "ffn_gate_inp"},
                                                {"router_norm", "ffn_gate_inp.scale."},
                                                {"selection_bias", "exp_probs_b.bias."},
                                                {"expert_scales", "ffn_down_exps.scale."},
                                                {"experts_norm", "pre_ffw_norm_2"},
                                                {"post_experts_norm", "post_ffw_norm_2"},
                                                {"post_shared_norm", "post_ffw_norm_1"},
                                                {"post_ffn_norm", "post_ffw_norm"},
                                                {"input_projection", "per_layer_model_proj"},
                                                {"input_norm", "per_layer_proj_norm"},
                                                {"input_gate", "inp_gate"},
                                                {"input_out", "proj"},
                                                {"post_input_norm", "post_norm"},
                                                {"output_scale", "layer_output_scale"},
                                                {"final_norm", "output_norm"},
                                                {"final_norm", "token_embd_norm"},
                                                {"head", "output"}};

constexpr RoleNames::value_type gguf_expert_roles[] = {
    {"gate", "ffn_gate_exps"}, {"up", "ffn_up_exps"}, {"down", "ffn_down_exps"}};

constexpr RoleNames::value_type gguf_recurrent_roles[] = {
    {"mixer_in", "attn_qkv"}, {"mixer_gate", "attn_gate"},   {"step", "ssm_alpha"},
    {"strength", "ssm_beta"}, {"step_bias", "ssm_dt.bias."}, {"decay_rate", "ssm_a."},
    {"skip", "ssm_d."},       {"convolution", "ssm_conv1d"}, {"mixer_norm", "ssm_norm"},
    {"output", "ssm_out"}};

constexpr RoleNames::value_type gguf_convolution_roles[] = {{"query", "shortconv.in_proj"},
                                                            {"key", "shortconv.in_proj"},
                                                            {"value", "shortconv.in_proj"},
                                                            {"convolution", "shortconv.conv"},
                                                            {"output", "shortconv.out_proj"}};

class GgufLocator {
 public:
  GgufLocator(const Gguf& file, const TensorId& id, const ModelConfig& model)
      : file_(file), id_(id), model_(model), layer_(model.layers[id.layer.value_or(0)]) {}

  TensorPlace locate() {
    if (id_.layer && id_.part) {
      choose(gguf_expert_roles);
      place_.stack = layer_.experts.count;
      if (id_.role != "down" && prefer("ffn_gate_up_exps")) fuse_gate_up(place_, id_, model_);
    } else if (layer_.is_recurrent() && belongs_to_mixer(id_.role)) {
      locate_recurrent();
    } else {
      locate_plain();
    }
    return place_;
  }

 private:
  std::string full_name(std::string_view name) const {
    const bool shared = !id_.layer || name.starts_with("per_layer_");
    const std::string path =
        format_text("{}{}", shared ? "" : format_text("blk.{}.", *id_.layer), name);
    if (path.ends_with('.')) return path.substr(0, path.size() - 1);
    return path + (id_.bias ? ".bias" : ".weight");
  }

  /// Takes this name if the file has it.
  bool prefer(std::string_view name) {
    std::string full = full_name(name);
    if (!file_.tensors.contains(full)) return false;
    place_.names = {std::move(full)};
    return true;
  }

  void choose(RoleNames names) {
    for (const auto& [role, name] : names) {
      if (role != id_.role) continue;
      if (prefer(name)) return;
      if (place_.names.empty()) place_.names = {full_name(name)};
    }
    if (place_.names.empty()) fail(ErrorCode::internal, "GGUF has no name for {}", id_.name());
  }

  void locate_recurrent() {
    const RecurrentSpec& spec = layer_.recurrent;
    place_.transposed = id_.role == "convolution" && !id_.bias;
    if (layer_.mixer == Mixer::convolution) {
      choose(gguf_convolution_roles);
      return fuse_convolution_input(place_, id_, spec);
    }
    choose(gguf_recurrent_roles);
    if (layer_.mixer == Mixer::mamba2) {
      fuse_mamba_input(place_, id_, spec);
      if (place_.fused_rows != 0) place_.names = {full_name("ssm_in")};
    } else if (sublayer_fed_by(id_.role) && prefer("attn_qkv_gate")) {
      place_.fused_rows = spec.channels() + spec.value_width();
      place_.first_row = id_.role == "mixer_gate" ? spec.channels() : 0;
    } else if ((id_.role == "step" || id_.role == "strength") && prefer("ssm_beta_alpha")) {
      place_.fused_rows = 2 * spec.value_heads;
      place_.first_row = id_.role == "step" ? spec.value_heads : 0;
    }
  }

  void locate_plain() {
    choose(gguf_roles);
    fuse_layer_inputs(place_, id_, model_);
    const std::optional<Sublayer> fed = sublayer_fed_by(id_.role);
    if (fed == Sublayer::mixer) {
      locate_attention_input();
    } else if (fed == Sublayer::ffn && model_.family == "phi3") {
      place_.names = {full_name("ffn_up")};
      fuse_gate_up(place_, id_, model_);
    } else if (id_.role == "ffn_norm" && !layer_.residual.post_norm) {
      prefer("post_attention_norm");  // Qwen3.5 and gpt-oss keep transformers' name.
    }
  }

  /// Where there is an output gate, the rows of the queries include it.
  void locate_attention_input() {
    const AttentionSpec& spec = layer_.attention;
    if (prefer("attn_qkv")) fuse_qkv(place_, id_, model_);
    if (!spec.output_gate) return;
    const std::size_t fused = place_.fused_rows;
    if (fused != 0) place_.first_row += spec.query_width();
    fuse_query_gate(place_, id_, spec);
    if (fused != 0) place_.fused_rows = fused + spec.query_width();
  }

  const Gguf& file_;
  const TensorId& id_;
  const ModelConfig& model_;
  const LayerSpec& layer_;
  TensorPlace place_;
};

}  // namespace

TensorPlace locate_in_gguf(const Gguf& file, const TensorId& id, const ModelConfig& model) {
  return GgufLocator(file, id, model).locate();
}

}  // namespace drywood
