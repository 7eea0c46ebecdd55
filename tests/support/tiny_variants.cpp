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
      {.family = "gemma3", .heads = 2, .kv_heads = 1, .head_size = 256, .tied = true},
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
