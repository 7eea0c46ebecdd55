// GPT-2: learned positions, LayerNorm, biases everywhere, and no gate.
#include <cmath>

#include "base/error.hpp"
#include "model/families/common.hpp"

namespace drywood {
namespace {

Description describe_gpt2(const JsonField& config) {
  if (const JsonField cross = config["add_cross_attention"]; cross.boolean_or(false)) {
    fail(ErrorCode::unsupported, "{}: cross-attention is not supported", cross.where());
  }
  Description d;
  d.family = "gpt2";
  d.layers = config["n_layer"].integer(1, max_layers);
  d.hidden = config["n_embd"].integer(1, max_hidden);
  d.ffn = size_or(config["n_inner"], max_ffn, 4 * d.hidden);
  d.heads = d.kv_heads = config["n_head"].integer(1, max_heads);
  if (d.hidden % d.heads != 0) config["n_embd"].expected("a multiple of n_head");
  d.head_size = d.hidden / d.heads;
  d.vocabulary = size_or(config["vocab_size"], max_vocabulary, 50257);
  d.context = size_or(config["n_positions"], max_context, 1024);
  d.norm_epsilon = positive_or(config["layer_norm_epsilon"], 1e-5F);
  d.attention_scale = config["scale_attn_weights"].boolean_or(true)
                          ? 1 / std::sqrt(static_cast<float>(d.head_size))
                          : 1;
  d.scale_by_layer = config["scale_attn_by_inverse_layer_idx"].boolean_or(false);
  d.gelu = is_gelu(config["activation_function"], "gelu_new");
  d.tied_head = config["tie_word_embeddings"].boolean_or(true);
  d.qkv_bias = d.output_bias = d.ffn_bias = true;
  d.layer_norm = d.ungated_ffn = d.learned_positions = true;
  d.delicate_embeddings = true;  // At 6 bits they cost more than all the layers do at 4.
  d.layer_ropes.resize(d.layers);
  d.windows.resize(d.layers);
  return d;
}

TensorPlace locate_gpt2(const TensorId& id, const Description& d) {
  constexpr RoleNames::value_type names[] = {
      {"embedding", "wte"},      {"positions", "wpe"},   {"attention_norm", "ln_1"},
      {"query", "attn.c_attn"},  {"key", "attn.c_attn"}, {"value", "attn.c_attn"},
      {"output", "attn.c_proj"}, {"ffn_norm", "ln_2"},   {"up", "mlp.c_fc"},
      {"down", "mlp.c_proj"},    {"final_norm", "ln_f"}};
  const std::string name =
      (id.layer ? format_text("h.{}.", *id.layer) : "") + local_name(id, names);
  TensorPlace place{.names = {name, "transformer." + name}, .transposed = id.layer.has_value()};
  fuse_qkv(place, id, d);
  return place;
}

}  // namespace

constinit const Family gpt2_family{"gpt2", describe_gpt2, locate_gpt2};

}  // namespace drywood
