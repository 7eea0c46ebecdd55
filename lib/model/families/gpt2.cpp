// GPT-2: learned positions, LayerNorm, biases everywhere, and no gate.
#include <cmath>

#include "base/error.hpp"
#include "model/families/common.hpp"

namespace drywood {
namespace {

ModelConfig read_gpt2(const JsonField& config) {
  if (const JsonField cross = config["add_cross_attention"]; cross.boolean_or(false)) {
    fail(ErrorCode::unsupported, "{}: cross-attention is not supported", cross.where());
  }
  ModelConfig model;
  model.family = "gpt2";
  model.layers.resize(config["n_layer"].integer(1, max_layers));
  model.hidden = config["n_embd"].integer(1, max_hidden);
  const std::size_t heads = config["n_head"].integer(1, max_heads);
  if (model.hidden % heads != 0) config["n_embd"].expected("a multiple of n_head");
  const std::size_t head_size = model.hidden / heads;
  model.vocabulary = size_or(config["vocab_size"], max_vocabulary, 50257);
  model.context = size_or(config["n_positions"], max_context, 1024);
  model.norm_epsilon = positive_or(config["layer_norm_epsilon"], 1e-5F);
  model.tied_head = config["tie_word_embeddings"].boolean_or(true);
  model.layer_norm = model.learned_positions = true;
  model.sensitive_embeddings = true;  // At 6 bits they lose more than all the layers do at 4.
  const bool scaled = config["scale_attn_weights"].boolean_or(true);
  const float scale = scaled ? 1 / std::sqrt(static_cast<float>(head_size)) : 1;
  const bool by_layer = config["scale_attn_by_inverse_layer_idx"].boolean_or(false);
  for (std::size_t i = 0; i < model.layers.size(); ++i) {
    model.layers[i] = {
        .attention = {.heads = heads,
                      .kv_heads = heads,
                      .head_size = head_size,
                      .scale = scale / static_cast<float>(by_layer ? i + 1 : 1),
                      .qkv_bias = true,
                      .output_bias = true},
        .ffn = {.width = size_or(config["n_inner"], max_ffn, 4 * model.hidden),
                .activation = read_activation(config["activation_function"], "gelu_new"),
                .gated = false,
                .bias = true}};
  }
  return model;
}

TensorPlace locate_gpt2(const TensorId& id, const ModelConfig& model) {
  constexpr RoleNames::value_type names[] = {
      {"embedding", "wte"},      {"positions", "wpe"},   {"attention_norm", "ln_1"},
      {"query", "attn.c_attn"},  {"key", "attn.c_attn"}, {"value", "attn.c_attn"},
      {"output", "attn.c_proj"}, {"ffn_norm", "ln_2"},   {"up", "mlp.c_fc"},
      {"down", "mlp.c_proj"},    {"final_norm", "ln_f"}};
  const std::string name =
      (id.layer ? format_text("h.{}.", *id.layer) : "") + local_name(id, names);
  TensorPlace place{.names = {name, "transformer." + name}, .transposed = id.layer.has_value()};
  fuse_qkv(place, id, model);
  return place;
}

}  // namespace

constinit const Family gpt2_family{"gpt2", read_gpt2, locate_gpt2};

}  // namespace drywood
