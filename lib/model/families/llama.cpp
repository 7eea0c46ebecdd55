// Llama 2 and 3, SmolLM2, TinyLlama and their kin.
#include "model/families/common.hpp"

namespace drywood {
namespace {

Description describe_llama(const JsonField& config) {
  Description d = describe_shape(config, {.family = "llama", .context = 2048});
  set_rope(d, plain_rope(config, d));
  d.qkv_bias = d.output_bias = config["attention_bias"].boolean_or(false);
  d.ffn_bias = config["mlp_bias"].boolean_or(false);
  return d;
}

}  // namespace

constinit const Family llama_family{"llama", describe_llama, locate_like_llama};

}  // namespace drywood
