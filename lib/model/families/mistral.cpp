// Mistral 7B and Nemo: Llama with an optional window.
#include "model/families/common.hpp"

namespace drywood {
namespace {

Description describe_mistral(const JsonField& config) {
  Description d = describe_shape(config, {.family = "mistral", .kv_heads = 8, .context = 131072});
  set_rope(d, plain_rope(config, d));
  set_windows(d, sliding_layers(config, d, [](std::size_t) { return true; }),
              read_window(config, 4096));
  return d;
}

}  // namespace

constinit const Family mistral_family{"mistral", describe_mistral, locate_like_llama};

}  // namespace drywood
