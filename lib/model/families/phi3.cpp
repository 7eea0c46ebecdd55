// Phi-3, Phi-3.5 and Phi-4-mini: Llama with fused projections and, often, LongRoPE.
#include "model/families/common.hpp"

namespace drywood {
namespace {

Description describe_phi3(const JsonField& config) {
  Description d =
      describe_shape(config, {.family = "phi3", .context = 4096, .norm_epsilon = 1e-5F});
  RopeConfig rope = plain_rope(config, d);
  rope.phi = true;
  set_rope(d, rope);
  set_windows(d, std::vector<bool>(d.layers, true), read_window(config, 0));
  return d;
}

TensorPlace locate_phi3(const TensorId& id, const Description& d) {
  constexpr RoleNames::value_type names[] = {{"query", "self_attn.qkv_proj"},
                                             {"key", "self_attn.qkv_proj"},
                                             {"value", "self_attn.qkv_proj"},
                                             {"gate", "mlp.gate_up_proj"},
                                             {"up", "mlp.gate_up_proj"}};
  TensorPlace place = locate_in_model(id, names);
  fuse_qkv(place, id, d);
  if (id.role == "gate" || id.role == "up") place.fused_rows = 2 * d.ffn;
  if (id.role == "up") place.first_row = d.ffn;
  return place;
}

}  // namespace

constinit const Family phi3_family{"phi3", describe_phi3, locate_phi3};

}  // namespace drywood
