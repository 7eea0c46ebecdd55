// Between them, these models have every family, RoPE kind, config spelling and tensor type.
#include "base/error.hpp"
#include "support/tiny_model.hpp"

namespace drywood::test {
namespace {

/// LongRoPE's two lists, which differ in every entry.
std::string long_rope_factors(std::size_t pairs) {
  std::string lists[2];
  for (std::size_t i = 0; i < pairs; ++i) {
    lists[0] += format_text("{}1.{:02}", i == 0 ? "" : ",", 2 * i);
    lists[1] += format_text("{}{}.5", i == 0 ? "" : ",", i + 1);
  }
  return format_text(R"("short_factor":[{}],"long_factor":[{}])", lists[0], lists[1]);
}

std::vector<std::pair<std::string, TinyConfig>> tiny_variants() {
  std::vector<std::pair<std::string, TinyConfig>> all;
  const auto add = [&](const char* name, TinyConfig config, std::string extra) {
    config.extra = std::move(extra);
    all.emplace_back(name, std::move(config));
  };
  add("plain", {}, "");
  add("tied-bf16-llama3", {.heads = 6, .head_size = 48, .tied = true, .dtype = "BF16"},
      R"("rope_theta":500000,"rms_norm_eps":0.01,"rope_scaling":{)"
      R"("rope_type":"llama3","factor":8.0,"low_freq_factor":1.0,)"
      R"("high_freq_factor":4.0,"original_max_position_embeddings":128},)");
  add("biased-f16-sharded-linear",
      {.kv_heads = 4, .head_size = 16, .bias = true, .dtype = "F16", .shards = 3},
      R"("rope_parameters":{"rope_type":"linear","factor":2.0,"rope_theta":300.0},)");
  add("mistral", {.family = "mistral"}, R"("sliding_window":40,)");
  add("qwen2", {.family = "qwen2", .heads = 2, .kv_heads = 1, .head_size = 64},
      R"("use_sliding_window":true,"sliding_window":33,"max_window_layers":1,)"
      R"("rope_scaling":{"type":"yarn","factor":4.0,"original_max_position_embeddings":512},)");
  add("qwen3", {.family = "qwen3", .heads = 2, .kv_heads = 1, .head_size = 128, .tied = true},
      R"("sliding_window":8,"max_window_layers":0,"rope_parameters":{"rope_type":"yarn",)"
      R"("rope_theta":1e6,"factor":8.0,"original_max_position_embeddings":256,"truncate":false,)"
      R"("beta_fast":16.0,"beta_slow":2.0,"attention_factor":1.1},)");
  add("smollm3", {.family = "smollm3", .layers = 4, .tied = true}, R"("pad_token_id":0,)");
  add("smollm3-listed", {.family = "smollm3"},
      R"("pad_token_id":0,"no_rope_layers":[0,1],"use_sliding_window":true,"sliding_window":20,)");
  add("gemma3", {.family = "gemma3_text", .layers = 3, .tied = true, .dtype = "BF16"},
      R"("sliding_window":40,"sliding_window_pattern":2,"query_pre_attn_scalar":24,)"
      R"("rope_local_base_freq":500.0,"rope_scaling":{"rope_type":"linear","factor":8.0},)"
      R"("final_logit_softcapping":5.0,)");
  add("gemma3-wrapped",
      {.family = "gemma3_text",
       .heads = 2,
       .kv_heads = 1,
       .head_size = 256,
       .tied = true,
       .wrapper = "gemma3"},
      R"("sliding_window":64,"layer_types":["full_attention","sliding_attention"],)"
      R"("rope_parameters":{"sliding_attention":{"rope_type":"default","rope_theta":700.0},)"
      R"("full_attention":{"rope_type":"linear","factor":4.0,"rope_theta":50000.0}},)");
  add("phi3",
      {.family = "phi3", .hidden = 96, .heads = 1, .kv_heads = 1, .head_size = 96, .dtype = "F16"},
      R"("pad_token_id":0,"sliding_window":100,"original_max_position_embeddings":128,)"
      R"("rope_scaling":{"type":"longrope",)" +
          long_rope_factors(48) + "},");
  add("phi4", {.family = "phi3", .hidden = 128, .tied = true},
      R"("pad_token_id":0,"original_max_position_embeddings":512,"rope_parameters":{)"
      R"("rope_type":"longrope","partial_rotary_factor":0.75,)" +
          long_rope_factors(12) + "},");
  add("gpt2", {.family = "gpt2", .hidden = 96, .heads = 3, .context = 320, .tied = true}, "");
  add("gpt2-untied-bf16",
      {.family = "gpt2", .hidden = 32, .heads = 2, .context = 320, .dtype = "BF16"},
      R"("scale_attn_weights":false,"scale_attn_by_inverse_layer_idx":true,)");
  add("granite", {.family = "granite", .bias = true},
      R"("embedding_multiplier":3,"attention_multiplier":0.0625,"residual_multiplier":0.4,)"
      R"("logits_scaling":2.5,"rope_theta":5000.0,)");
  add("granite-hybrid", {.family = "granitemoehybrid", .tied = true, .dtype = "BF16"},
      R"("embedding_multiplier":1.5,"attention_multiplier":0.125,"residual_multiplier":0.263,)"
      R"("logits_scaling":4,"layer_types":["attention","attention"],"num_local_experts":0,)"
      R"("num_experts_per_tok":0,"intermediate_size":8,"shared_intermediate_size":104,)"
      R"("position_embedding_type":"nope","mamba_n_heads":4,)");
  add("granite-moe", {.family = "granitemoe", .ffn = 40, .tied = true, .dtype = "BF16"},
      R"("embedding_multiplier":2,"attention_multiplier":0.125,"residual_multiplier":0.5,)"
      R"("logits_scaling":2,"num_local_experts":5,"num_experts_per_tok":2,)");
  add("granite-mamba", {.family = "granitemoehybrid", .layers = 3, .hidden = 64, .ffn = 40},
      R"("attention_multiplier":0.125,"residual_multiplier":0.5,"num_local_experts":4,)"
      R"("num_experts_per_tok":2,"shared_intermediate_size":48,"position_embedding_type":"nope",)"
      R"("layer_types":["mamba","attention","mamba"],"mamba_expand":2,"mamba_n_heads":4,)"
      R"("mamba_d_head":32,"mamba_n_groups":1,"mamba_d_state":16,"mamba_d_conv":4,)");
  add("granite-mamba-groups", {.family = "granitemoehybrid", .hidden = 64, .tied = true},
      R"("attention_multiplier":0.125,"num_local_experts":0,"shared_intermediate_size":48,)"
      R"("layer_types":["mamba","attention"],"mamba_expand":1,"mamba_n_heads":4,)"
      R"("mamba_n_groups":2,"mamba_d_state":32,"mamba_proj_bias":true,)");
  add("qwen3-moe", {.family = "qwen3_moe"},
      R"("num_experts":6,"num_experts_per_tok":3,"moe_intermediate_size":40,)"
      R"("norm_topk_prob":true,)");
  add("qwen3-moe-unnormalized", {.family = "qwen3_moe", .dtype = "F16", .shards = 2},
      R"("num_experts":4,"num_experts_per_tok":2,"moe_intermediate_size":32,)"
      R"("mlp_only_layers":[1],)");
  const std::string delta =
      R"("linear_num_key_heads":2,"linear_num_value_heads":4,"linear_conv_kernel_dim":4,)"
      R"("rope_parameters":{"rope_type":"default","rope_theta":1e4,"partial_rotary_factor":0.25,)"
      R"("mrope_interleaved":true,"mrope_section":[2,1,1]},)";
  add("qwen3.5", {.family = "qwen3_5_text", .layers = 3, .tied = true, .wrapper = "qwen3_5"},
      delta + R"("linear_key_head_dim":32,"linear_value_head_dim":32,)"
              R"("layer_types":["linear_attention","linear_attention","full_attention"],)");
  add("qwen3.5-moe", {.family = "qwen3_5_moe_text", .dtype = "BF16"},
      delta + R"("linear_key_head_dim":16,"linear_value_head_dim":16,"num_experts":5,)"
              R"("num_experts_per_tok":2,"moe_intermediate_size":32,"full_attention_interval":2,)"
              R"("shared_expert_intermediate_size":40,)"
              R"("layer_types":["linear_attention","full_attention"],)");
  add("lfm2", {.family = "lfm2", .layers = 3, .ffn = 96, .tied = true},
      R"("layer_types":["conv","full_attention","conv"],"conv_L_cache":3,"conv_bias":true,)"
      R"("block_ff_dim":130,"block_multiple_of":32,"norm_eps":0.001,)");
  add("lfm2-moe", {.family = "lfm2_moe", .layers = 3, .tied = true},
      R"("layer_types":["conv","full_attention","conv"],"conv_L_cache":4,"num_dense_layers":1,)"
      R"("num_experts":5,"num_experts_per_tok":2,"moe_intermediate_size":32,)"
      R"("routed_scaling_factor":1.5,)");
  add("gemma4",
      {.family = "gemma4_text",
       .layers = 4,
       .ffn = 64,
       .heads = 2,
       .kv_heads = 1,
       .tied = true,
       .wrapper = "gemma4"},
      R"("layer_types":["sliding_attention","full_attention","sliding_attention",)"
      R"("full_attention"],"sliding_window":40,"global_head_dim":512,"num_kv_shared_layers":2,)"
      R"("use_double_wide_mlp":true,"hidden_size_per_layer_input":32,)"
      R"("vocab_size_per_layer_input":259,"final_logit_softcapping":30.0,)");
  add("gemma4-moe", {.family = "gemma4_text", .tied = true, .dtype = "BF16"},
      R"("layer_types":["sliding_attention","full_attention"],"sliding_window":33,)"
      R"("global_head_dim":64,"attention_k_eq_v":true,"num_global_key_value_heads":1,)"
      R"("hidden_size_per_layer_input":0,"enable_moe_block":true,"num_experts":5,)"
      R"("top_k_experts":2,"moe_intermediate_size":40,)");
  add("gpt-oss", {.family = "gpt_oss", .hidden = 64, .ffn = 64, .bias = true},
      R"("num_local_experts":4,"num_experts_per_tok":2,"sliding_window":40,"rope_theta":150000,)"
      R"("rope_scaling":{"rope_type":"yarn","factor":8.0,"truncate":false,)"
      R"("original_max_position_embeddings":256},)");
  add("ministral3", {.family = "ministral3", .tied = true, .wrapper = "mistral3"},
      R"("rope_parameters":{"rope_type":"yarn","rope_theta":1e4,"factor":32.0,"mscale":1.0,)"
      R"("mscale_all_dim":1.0,"original_max_position_embeddings":64,"llama_4_scaling_beta":0.3},)");
  return all;
}

}  // namespace

std::vector<std::string> tiny_variant_names() {
  std::vector<std::string> names;
  for (const auto& variant : tiny_variants()) names.push_back(variant.first);
  return names;
}

TinyConfig tiny_variant(std::string_view name) {
  for (const auto& variant : tiny_variants()) {
    if (variant.first == name) return variant.second;
  }
  fail(ErrorCode::invalid_argument, "there is no tiny model called {}", quote(name));
}

}  // namespace drywood::test
