// Llama 2 and 3, SmolLM2, TinyLlama and their kin.
#include <array>

#include "base/error.hpp"
#include "model/family.hpp"
#include "model/rope.hpp"

namespace drywood {
namespace {

Description describe_llama(const JsonField& config) {
  const auto size_or = [&](const char* key, std::size_t limit, std::size_t fallback) {
    return config[key] ? config[key].integer(1, limit) : fallback;
  };
  if (const std::string name = config["hidden_act"].string_or("silu"); name != "silu") {
    fail(ErrorCode::unsupported, "{}: the activation {} is not supported. Supported: silu",
         config["hidden_act"].where(), quote(name));
  }
  Description d;
  d.family = "llama";
  d.layers = config["num_hidden_layers"].integer(1, max_layers);
  d.hidden = config["hidden_size"].integer(1, max_hidden);
  d.ffn = config["intermediate_size"].integer(1, max_ffn);
  d.heads = config["num_attention_heads"].integer(1, max_heads);
  d.kv_heads = size_or("num_key_value_heads", max_heads, d.heads);
  d.head_size = size_or("head_dim", max_hidden, d.hidden / d.heads);
  d.vocabulary = config["vocab_size"].integer(1, max_vocabulary);
  d.context = size_or("max_position_embeddings", max_context, 2048);
  d.norm_epsilon = config["rms_norm_eps"] ? positive_float(config["rms_norm_eps"]) : 1e-6F;
  d.rope_frequencies = rope_frequencies(config, d.head_size, d.context);
  d.windows.resize(d.layers);
  d.tied_head = config["tie_word_embeddings"].boolean_or(false);
  d.attention_bias = config["attention_bias"].boolean_or(false);
  d.ffn_bias = config["mlp_bias"].boolean_or(false);
  return d;
}

std::string llama_tensor_name(const TensorId& id) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 12> names{{
      {"embedding", "model.embed_tokens"},
      {"attention_norm", "input_layernorm"},
      {"query", "self_attn.q_proj"},
      {"key", "self_attn.k_proj"},
      {"value", "self_attn.v_proj"},
      {"output", "self_attn.o_proj"},
      {"ffn_norm", "post_attention_layernorm"},
      {"gate", "mlp.gate_proj"},
      {"up", "mlp.up_proj"},
      {"down", "mlp.down_proj"},
      {"final_norm", "model.norm"},
      {"head", "lm_head"},
  }};
  for (const auto& [role, name] : names) {
    if (role != id.role) continue;
    return format_text("{}{}.{}", id.layer ? format_text("model.layers.{}.", *id.layer) : "", name,
                       id.bias ? "bias" : "weight");
  }
  fail(ErrorCode::internal, "llama has no tensor for {}", id.name());
}

}  // namespace

constinit const Family llama_family{"llama", describe_llama, llama_tensor_name};

}  // namespace drywood
