// Llama 2 and 3, SmolLM2, TinyLlama and others with their architecture.
#include "model/families/common.hpp"

namespace drywood {
namespace {

ModelConfig read_llama(const JsonField& config) {
  ModelConfig model =
      read_shape(config, {.family = "llama", .context = 2048}, read_biases(config, true));
  set_rope(model, plain_rope(config, model));
  return model;
}

}  // namespace

constinit const Family llama_family{"llama", read_llama, locate_like_llama};

}  // namespace drywood
