// Phi-3, Phi-3.5 and Phi-4-mini: Llama with fused projections and, often, LongRoPE.
#include "model/families/common.hpp"

namespace drywood {
namespace {

ModelConfig read_phi3(const JsonField& config) {
  ModelConfig model =
      read_shape(config, {.family = "phi3", .context = 4096, .norm_epsilon = 1e-5F});
  RopeConfig rope = plain_rope(config, model);
  rope.phi = true;
  rope.rotated_share = 1;
  set_rope(model, rope);
  set_windows(model, std::vector<bool>(model.layers.size(), true), read_window(config, 0));
  return model;
}

TensorPlace locate_phi3(const TensorId& id, const ModelConfig& model) {
  constexpr RoleNames::value_type names[] = {{"query", "self_attn.qkv_proj"},
                                             {"key", "self_attn.qkv_proj"},
                                             {"value", "self_attn.qkv_proj"},
                                             {"gate", "mlp.gate_up_proj"},
                                             {"up", "mlp.gate_up_proj"}};
  TensorPlace place = locate_in_model(id, names);
  fuse_qkv(place, id, model);
  fuse_gate_up(place, id, model);
  return place;
}

}  // namespace

constinit const Family phi3_family{"phi3", read_phi3, locate_phi3};

}  // namespace drywood
