// Mistral 7B and Nemo: Llama with an optional window.
#include "model/families/common.hpp"

namespace drywood {
namespace {

ModelConfig read_mistral(const JsonField& config) {
  ModelConfig model = read_shape(config, {.family = "mistral", .kv_heads = 8, .context = 131072});
  set_rope(model, plain_rope(config, model));
  set_windows(model, sliding_layers(config, model, [](std::size_t) { return true; }),
              read_window(config, 4096));
  return model;
}

}  // namespace

constinit const Family mistral_family{"mistral", read_mistral, locate_like_llama};

}  // namespace drywood
